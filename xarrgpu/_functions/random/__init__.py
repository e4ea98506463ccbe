"""Random numbers: the state of a generator, its distributions, and both of NumPy's interfaces."""
