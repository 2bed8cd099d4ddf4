"""Where inputs come from: an op's own cases, outside samples, and variations of both."""
