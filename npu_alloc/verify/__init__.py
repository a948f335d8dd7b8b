"""Independent checks of a finished plan."""
