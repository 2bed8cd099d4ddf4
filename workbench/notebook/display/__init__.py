"""What a notebook calls in order to see things: `show`, `explore` and the ship button."""
