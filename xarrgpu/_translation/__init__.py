"""Translates scalar Python functions into typed procedures."""
