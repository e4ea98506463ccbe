"""A differential fuzzer: random programs run a line at a time under NumPy and under xarrgpu.

`machine` chooses the steps, `statements` and `expressions` write them as Python, `twins` runs them
on both libraries, `oracle` says what NumPy's answer is, and `shrinking` shortens a failure.
"""
