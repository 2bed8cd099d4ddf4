"""What both processes use: types, the records and the channel between them, and making IR."""
