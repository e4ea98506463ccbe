"""Reads kernels' signatures from their text, which is all that the CPU backend has to go by.

On other devices the compiler has the last word.
"""
