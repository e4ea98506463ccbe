"""Runs every kernel template on both sides of its boundaries, with the pool off, against NumPy."""
