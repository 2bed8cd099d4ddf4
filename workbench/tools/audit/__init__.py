"""`workbench audit`: a short check of every op that has samples."""
