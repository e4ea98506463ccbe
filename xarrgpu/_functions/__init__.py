"""Array functions, one module a topic. None knows a backend's name.

The topics are built on these, which are the ones to read first:

- `operands` turns arguments into arrays on one device, and `outputs` writes to `out=`.
- `application` applies an elementwise operation; `operators` and `ufunc` are its fast fronts.
- `manipulation` makes views, `placement` fills a new array, and `lookup` gathers and scatters.
- `axes` holds what the reductions share.
- `numpy_calls`, `fallback` and `stand_ins` take the calls that have to go through the host.
"""
