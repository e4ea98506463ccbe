"""The portable array, and the subclasses of each backend's own array."""
