"""Everyday NumPy programs, which run unchanged on NumPy, CuPy and xarrgpu.

They are written as their users would write them. Do not tune one to a library.
"""

from everyday import grids, pointwise, solvers, subsets, tables

WORKLOADS = {
    workload.run.__name__: workload
    for topic in (pointwise, grids, subsets, tables, solvers)
    for workload in topic.WORKLOADS
}
