"""Kernels that users write in Python, and the functions that are built on them."""
