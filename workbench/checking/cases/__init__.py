"""Where inputs come from: samples, variations, and simpler forms of one that fails."""
