"""The sweep's cases for matrix products and elimination."""

from unittest import mock

import numpy as np

from sweeping.sweep import numbers
from xarrgpu._functions import matrix_product
from xarrgpu._kernels import elimination as planning
from xarrgpu._kernels.budgets import full_budget
from xarrgpu._kernels.matmul import tiling


def matmul(s, dtype="int32"):
    """CUDA gives floats to cuBLAS, which is not ours to check."""
    if s.style == "host" or (s.device.backend == "cuda" and dtype == "float32"):
        return
    plan = tiling(s.driver, np.dtype(dtype), full_budget(s.driver), 1, 64, 64)
    tile, depth = plan.height, plan.depth
    shapes = [(tile + 1, depth + 1, tile - 1)]
    if not s.is_brief:
        shapes += [(tile - 1, depth - 1, tile + 1), (tile, depth, tile), (tile, 1, tile)]
        shapes += [(tile // 2, matrix_product._SHORTEST_SPAN + step, tile // 2) for step in (0, 1)]
        shapes += [(tile + 1, depth + 1, 15), (17, depth + 1, tile + 1)]
    for rows, inner, columns in shapes:
        left, right = numbers((rows, inner), dtype), numbers((inner, columns), dtype, 1)
        s.check(lambda xp, a, b: a @ b, left, right)
        if not s.is_brief:
            s.check(lambda xp, a, b: b.T[::-1] @ a.T, left, right)


def matmul_of_windows(s):
    def function(xp, a, b):
        return xp.tensordot(xp.lib.stride_tricks.sliding_window_view(a, b.shape[:2]), b)

    with mock.patch.object(matrix_product, "_SMALL_COPY", 0):
        s.check(function, numbers((9, 14), "int32"), numbers((3, 6, 17), "int32", 1))


def elimination(s, name="solve", dtype="float32"):
    """Each kernel at its largest order, and the next at its smallest."""
    if s.style == "host":
        return
    block = planning.BLOCK
    orders = [2, 9, block + 1] if s.is_brief else [1, 5, 6, 8, 9, 16, 17, block, block + 1]
    if full_budget(s.driver).threads > block:
        orders += [3 * block + step for step in ([1] if s.is_brief else [-1, 0, 1])]
    # Under CUDA, a library takes fewer large matrices.
    count = 4 if s.device.backend == "cuda" else 2
    for order in orders:
        a = (numbers((count, order, order), dtype) / (16 * order) + np.eye(order)).astype(dtype)
        hosts = [a] if name == "cholesky" else [np.roll(a, 1, axis=1)]
        hosts += [numbers((count, order, 9), dtype, 1)] * (name == "solve")

        def function(xp, *arrays):
            found = getattr(xp.linalg, name)(*arrays)
            # A logarithm near zero has the error of the determinant.
            return (found[0], found[1] + 1) if name == "slogdet" else found

        s.check(function, *hosts, ulps=16 * order)


def qr(s):
    """The last of these fills the capacity that its kernel is compiled for."""
    if s.style == "host":
        return
    for shape in [(3, 5, 2), (33, 7, 4)] if s.is_brief else [(1, 1, 1), (3, 2, 9), (33, 7, 4)]:
        host = numbers(shape) / 16 + np.eye(*shape[1:], -1) + np.eye(*shape[1:])
        s.check(lambda xp, a: tuple(xp.linalg.qr(a)), host.astype("float32"), ulps=64)


def spectra(s):
    if s.style != "groups" or not s.driver.limits.float64:
        return
    for rows, columns in [(5, 3)] if s.is_brief else [(1, 1), (2, 2), (5, 3), (7, 8), (9, 9)]:
        host = numbers((2, rows, columns))
        s.check(lambda xp, a: xp.linalg.svdvals(a), host, ulps=16)
        s.check(
            lambda xp, a: xp.linalg.eigvalsh(a[:, : min(a.shape[1:]), : min(a.shape[1:])]),
            host,
            ulps=16,
        )
