"""From a source to a target dialect: load, decompose, lower."""
