"""Differences, gradients and integrals, and functions applied to slices."""

import numpy as np
import pytest
from elsewhere import other_device
from support import DTYPES, check, check_error, random

import xarrgpu as xg

pytestmark = pytest.mark.composed
on_cpu = pytest.mark.only("cpu")


def test_differences(device):
    def differenced(xp, x):
        return [
            *(xp.diff(x), xp.diff(x, 2, 0), xp.diff(x, prepend=x[0, 0], append=x[:, :2])),
            xp.ediff1d(x, [1, 2], to_begin=x[0]),
            *xp.gradient(x),
            xp.gradient(x, 0.3, axis=1, edge_order=2),
        ]

    check(differenced, random((4, 5)))


def test_uneven_spacing_and_sums(device):
    def computed(xp, y, x):
        return [
            *xp.gradient(y, 2.0, x, edge_order=2),
            *(xp.trapezoid(y), xp.trapezoid(y, x), xp.trapezoid(y, dx=0.5, axis=0)),
            xp.unwrap(y * 9),
        ]

    check(computed, random((4, 5)), np.array([0, 1, 1.5, 4, 4.5], "f4"), ulps=32)


@on_cpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type(device, dtype):
    host = random((3, 4), dtype)
    check(lambda xp, x: [xp.diff(x, n) for n in (0, 1, 5)] + [xp.diff(x, append=0)], host)
    if dtype == "bool":
        return
    check(lambda xp, x: (xp.ediff1d(x), xp.ediff1d(x[:0], x[0]), xp.trapezoid(x[:0].T)), host)
    check(
        lambda xp, x: (*xp.gradient(x, 2, [0, 1, 3, 7]), xp.trapezoid(x, x, axis=0)), host, ulps=8
    )


@on_cpu
def test_gradient_details(device):
    def slopes(xp, y):
        return [
            *(xp.gradient(y, xp.arange(5) * 2), xp.gradient(y, y[0]), xp.gradient(y, np.array(2))),
            xp.gradient(y[:2], [1, 4]),
            *xp.gradient(y[0]),
        ]

    check(slopes, np.array([1, 2, np.nan, 4, 9]))


@on_cpu
def test_unwrap_details(device):
    host = np.array([[0, 2, 4, 0, -2, 7, 1], [9, 7, 0, 1, 3, 3, -8]])
    for options in ({}, {"period": 4}, {"period": 5}, {"period": 4.0, "axis": 0}, {"discont": 6}):
        check(lambda xp, x, options=options: xp.unwrap(x, **options), host, ulps=4)
    check(lambda xp, x: (xp.unwrap(x[:, :1]), xp.unwrap(x[:, :0])), host)


@on_cpu
def test_applying_to_slices(device):
    def applied(xp, x):
        return [
            xp.apply_along_axis(lambda v, scale: v.max() * scale, 1, x, scale=2),
            xp.apply_along_axis(xp.diag, 1, x),
            xp.apply_along_axis(lambda v: [v[0], 1], 0, x),
            xp.apply_along_axis(len, -1, x[0, 0]),
            xp.apply_over_axes(xp.max, x, (0, -1)),
            xp.apply_over_axes(xp.flip, x, 1),
        ]

    check(applied, random((2, 3, 4)))


@on_cpu
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.diff(x, -1),
        lambda xp, x: xp.diff(x[0, 0]),
        lambda xp, x: xp.diff(x, prepend=x[0]),
        lambda xp, x: xp.ediff1d(x, 1j),
        lambda xp, x: xp.gradient(x, 1, 2, 3),
        lambda xp, x: xp.gradient(x, 1, [1, 2]),
        lambda xp, x: xp.gradient(x, edge_order=2),
        lambda xp, x: xp.gradient(x, edge_order=3),
        lambda xp, x: xp.gradient(x > 0),
        lambda xp, x: xp.trapezoid(x, [1, 2, 3, 4]),
        lambda xp, x: xp.apply_along_axis(xp.sum, 1, x[:0]),
        lambda xp, x: xp.apply_over_axes(lambda a, axis: a.sum(), x, 0),
    ],
)
def test_errors(device, call):
    check_error(call, random((2, 3)))


@on_cpu
def test_work_stays_on_the_operands_device(device):
    other = other_device()
    x = xg.asarray([1.0, 3.0], device=other)
    for result in (
        xg.diff([1.0], append=x),
        xg.ediff1d([1.0], x),
        xg.gradient([1.0, 2.0], x),
        xg.trapezoid([1.0, 2.0], x),
        xg.apply_along_axis(len, 0, x),
    ):
        assert result.device is other
