"""Devices, streams and their ordering, pools, and transfers."""
