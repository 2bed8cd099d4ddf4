"""What both processes use: types, targets, the records between them, and making IR."""
