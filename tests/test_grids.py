"""Grids, arrays of indices, diagonals and triangles."""

import numpy as np
import pytest
from elsewhere import other_device
from support import DTYPES, check, check_error, is_pending, random

import xarrgpu as xg

pytestmark = pytest.mark.composed
on_cpu = pytest.mark.only("cpu")


def test_grids(device):
    def made(xp, x, y):
        return [
            *xp.meshgrid(x, y),
            *xp.meshgrid(x, y, x, indexing="ij"),
            xp.mgrid[:3, -1:1:5j],
            *xp.ogrid[1:9:2, :4],
            xp.indices((3, 4)),
        ]

    check(made, random(3), random(4))
    assert all(map(is_pending, xg.meshgrid([1, 2], [3, 4])))


@on_cpu
def test_grid_options(device):
    def made(xp, x, mask):
        return [
            *(*xp.meshgrid(), *xp.meshgrid(x), *xp.meshgrid(x, 5, [1, 2], sparse=True)),
            *xp.meshgrid(x, [1j], copy=False),
            *(xp.mgrid[2:5], xp.mgrid[0:1:1j], xp.ogrid[0:1:4j], xp.mgrid[0:1:0.3, 3:0:-1]),
            *(xp.mgrid[:0, :2], xp.mgrid[:3,], *xp.ogrid[3:1, 0:1:1j]),
            *(xp.indices(()), xp.indices((0, 2), "f4"), *xp.indices((2, 3), "u1", sparse=True)),
            *xp.ix_([0, 2], mask, [], [True, False]),
            *(*xp.diag_indices(3, 3), *xp.diag_indices_from(x)),
            *(*xp.tril_indices_from(x[:1], 1), *xp.triu_indices_from(x)),
        ]

    check(made, random((2, 2)), np.array([True, False, True]))


def test_flat_indices(device):
    def converted(xp, flat):
        rows, columns = xp.unravel_index(flat, (3, 4))
        return [
            *(rows, columns, *xp.unravel_index(flat.max(), (2, 3, 2), "F")),
            xp.ravel_multi_index((rows, columns), (3, 4), order="F"),
            xp.ravel_multi_index((flat - 5, flat - 5), (3, 4), ("wrap", "clip")),
            *xp.tril_indices(4),
            *xp.triu_indices(3, 1, 5),
        ]

    check(converted, np.array([0, 11, 6]))


@on_cpu
def test_flat_indices_from_the_host(device):
    check(lambda xp: xp.unravel_index(7, (3, 4)))
    check(lambda xp: xp.unravel_index(np.array([[200]], "u1"), (300, 4)))
    check(lambda xp: xp.unravel_index(np.array([], int), (0, 4)))
    check(lambda xp: xp.unravel_index(0, ()))
    check(lambda xp: xp.ravel_multi_index((1, 2), (3, 4)))
    check(lambda xp, x: xp.ravel_multi_index(x, (3, 400)), np.array([[1, 2], [3, 0]], "i1"))


def test_matrices(device):
    def made(xp, x):
        return [
            *(xp.eye(3, 4, 1, "f4"), xp.identity(3), xp.tri(3, 4, -1), xp.tril(x), xp.triu(x, 1)),
            *(xp.diag(x[0]), xp.diag(x[0, 0], -2), xp.diagflat(x[0]), xp.diagonal(x, -1, 2, 0)),
        ]

    check(made, random((2, 3, 4)))
    check(lambda xp, x: (xp.trace(x, 1, 1, 2), xp.vander(x[0, 0])), random((2, 3, 4)), ulps=8)


@on_cpu
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (1, 1), (1, 4), (4, 1), (5, 3), (3, 5)])
def test_every_diagonal(device, shape):
    for k in (-9, -2, -1, 0, 1, 4, 9):

        def made(xp, x, k=k):
            return [
                *(xp.eye(*shape, k=k, order="F"), xp.tri(*shape, k, bool), xp.trace(x, k)),
                *(xp.tril(x, k), xp.triu(x.T, k=k), xp.tril(x.ravel(), k), xp.diagonal(x[::-1], k)),
                *xp.tril_indices(shape[0], k, shape[1]),
                *xp.triu_indices(shape[0], k, shape[1]),
            ]

        check(made, random(shape, "int8"))


@on_cpu
def test_matrices_of_every_type(device):
    for dtype in DTYPES:

        def made(xp, x):
            powers = [
                xp.vander(x, count, rising) for count in (0, 1, 3) for rising in (False, True)
            ]
            return [xp.eye(2, dtype=x.dtype), xp.triu(x), xp.diag(x), *powers]

        check(made, random(3, dtype), ulps=4)


@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (9, 3), (8, 3), (3, 3, 3), (0, 2)])
def test_fill_diagonal(device, shape):
    for wrap in (False, True):
        check(lambda xp, x, wrap=wrap: xp.fill_diagonal(x, 5, wrap), random(shape))
        check(lambda xp, x, wrap=wrap: xp.fill_diagonal(x[::-1], [1, 2], wrap), random(shape))
    check(lambda xp, x, values: xp.fill_diagonal(x, values), random(shape), random((2, 2)))


@on_cpu
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.meshgrid(x, indexing="yx"),
        lambda xp, x: xp.mgrid[3:1, :2],
        lambda xp, x: xp.indices((2, -1)),
        lambda xp, x: xp.ix_(x),
        lambda xp, x: xp.unravel_index(6, x.shape),
        lambda xp, x: xp.unravel_index(xp.asarray([0, -1]), x.shape),
        lambda xp, x: xp.unravel_index(x, x.shape),
        lambda xp, x: xp.ravel_multi_index((xp.asarray([2]), 0), x.shape),
        lambda xp, x: xp.ravel_multi_index((0,), x.shape),
        lambda xp, x: xp.ravel_multi_index((0, 0), x.shape, "skip"),
        lambda xp, x: xp.diag_indices_from(x),
        lambda xp, x: xp.tril_indices_from(x[0]),
        lambda xp, x: xp.eye(-1),
        lambda xp, x: xp.eye(2.0),
        lambda xp, x: xp.diag(x[None]),
        lambda xp, x: xp.diagonal(x[0]),
        lambda xp, x: xp.diagonal(x, 0, 1, -1),
        lambda xp, x: xp.diagonal(x).fill(0),
        lambda xp, x: xp.tril(x[0, 0]),
        lambda xp, x: xp.fill_diagonal(x[0], 1),
        lambda xp, x: xp.fill_diagonal(x[None], 1),
        lambda xp, x: xp.vander(x),
    ],
)
def test_errors(device, call):
    check_error(call, random((2, 3)))


@on_cpu
def test_work_stays_on_the_operands_device(device):
    other = other_device()
    x = xg.asarray([[1, 0], [0, 1]], device=other)
    for result in (
        *xg.meshgrid([1], x),
        *xg.ix_([0], x[0]),
        *xg.triu_indices_from(x),
        *(xg.diag(x[0]), xg.tril(x), xg.vander(x[0]), xg.linspace(0, x[0], 3)),
        xg.ravel_multi_index(([0, 1], x[0]), (2, 2)),
    ):
        assert result.device is other


def test_an_expression_of_a_dense_grid_stores_no_grid(device):
    with xg.Pool() as pool:
        rows, columns = xg.mgrid[:300, :200]
        found = (rows * 3 + columns).sum()
        del rows, columns
        assert found == (np.mgrid[:300, :200] * [[[3]], [[1]]]).sum()
        assert pool.stats().peak_in_use < 300 * 200 * 8
