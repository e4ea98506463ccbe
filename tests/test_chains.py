"""Reductions share a kernel with their siblings and consumers, and keep their bits."""

import numpy as np
import pytest
from chains import check_chain, softmax
from support import assert_same, has, random

import xarrgpu as xg
from xarrgpu._kernels import c_reductions

on_gpu_shapes = pytest.mark.only("opencl-gpu-shaped", "cuda")
on_every_device_with_c = pytest.mark.only("opencl", "opencl-gpu-shaped", "opencl-weak", "cuda")


def norm_and_softmax(xp, then, x, gain):
    mean, variance = then(x.mean(-1, keepdims=True)), then(x.var(-1, keepdims=True))
    return softmax(xp, then, gain * (x - mean) / xp.sqrt(variance + 1e-5))


def standardised_in_place(xp, then, x):
    x -= then(x.mean(0))
    scale = then(abs(x).max(0))
    x /= scale
    return scale


def unit_vectors(xp, then, v):
    return v / xp.sqrt(then((v * v).sum(1)))[:, None]


def statistics(xp, then, x, axis=None):
    least, most, total = then(x.min(axis)), then(x.max(axis)), then(x.sum(axis))
    return most - least, then(x.argmin(axis)), then((x * x).sum(axis)) - total


@on_every_device_with_c
def test_softmax_is_one_kernel(device):
    check_chain(softmax, random((7, 45)))


@on_gpu_shapes
def test_rows_in_registers(device, monkeypatch):
    monkeypatch.setattr(c_reductions, "UNROLLED_SIZE", 0)
    check_chain(norm_and_softmax, random((131, 132)), random(132))


@pytest.mark.only("opencl", "cuda")
def test_a_long_formula_between_reductions(device):
    def series(xp, then, x):
        y = total = x / then(abs(x).max(1, keepdims=True))
        for k in range(2, 40):
            total = total * y + 1 / k
        return total - then(total.mean(1, keepdims=True))

    check_chain(series, random((7, 45)))


@on_gpu_shapes
def test_columns_that_are_updated_in_place(device):
    check_chain(standardised_in_place, random((37, 10)))


@on_gpu_shapes
def test_unit_vectors(device):
    check_chain(unit_vectors, random((5500, 3)))


@on_gpu_shapes
def test_siblings_share_a_pass(device):
    check_chain(statistics, random(70_001))


@pytest.mark.only("cpu")
def test_siblings_share_a_pass_with_their_stored_operand(fresh_device):
    def moments(xp, then, a, b):
        product = a * b
        return then(product.sum(1)), then((product * product).sum(1)), then(product.max(1))

    check_chain(moments, random((37, 10)), random((37, 10), seed=1))


@pytest.mark.costly
@on_gpu_shapes
def test_reductions_of_other_data_meet_in_their_consumer(device):
    def ratio(xp, then, a, b):
        return then(a.sum(0)) / then(b.max(0))

    check_chain(ratio, random((37, 10)), random((37, 10), seed=1))


@on_gpu_shapes
def test_a_large_update_shares_a_pass_with_its_sum(device):
    def residual(xp, then, r, step):
        r -= 0.5 * step
        return then(xp.sum(then(r) * r))

    check_chain(residual, random(2**21 + 3), random(2**21 + 3, seed=1))


@pytest.mark.composed
def test_a_chain_overwrites_an_input_that_has_died(fresh_device):
    host = random((2048, 2048))
    with xg.Pool() as pool:
        x = xg.array(host)
        x = x - x.max(1, keepdims=True)
        xg.evaluate(x)
        assert pool.stats().peak_in_use < 1.5 * host.nbytes
        assert_same(x, host - host.max(1, keepdims=True))


@on_gpu_shapes
def test_a_loop_over_slices_takes_a_launch_a_turn_and_compiles_no_more(device):
    def solve(xp, then, matrix, x):
        for i in range(2, len(x)):
            x[i] = (x[i] - then(matrix[i, :i] @ x[:i])) / matrix[i, i]
        return ()

    check_chain(solve, random((6, 6)) + 9 * np.eye(6, dtype="f"), random(6), kernels=4)
    compiled = len(device._runtime.kernels)
    check_chain(solve, random((30, 30)) + 9 * np.eye(30, dtype="f"), random(30), kernels=28)
    assert len(device._runtime.kernels) == compiled


@pytest.mark.costly
@pytest.mark.only("opencl")
def test_lines_that_no_team_takes_whole_are_folded_in_steps(device):
    check_chain(softmax, random((3, 4001)))


SHAPES = [(19, 16), (2100, 8), (2000, 10), (1100, 16), (1000, 17), (70, 448)]
SHAPES += [(9000, 448), (9000, 1027), (5, 4096), (130, 16384), (8, 4004), (64, 1028), (500, 12)]


@pytest.mark.costly
@on_every_device_with_c
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_form_keeps_the_bits(device, shape, dtype, monkeypatch):
    monkeypatch.setattr(c_reductions, "UNROLLED_SIZE", 0)
    if not has(device, dtype):
        pytest.skip("the device has no float64")
    x = random(shape, dtype)
    check_chain(norm_and_softmax, x, random(shape[1], dtype))
    for axis in (0, 1):
        check_chain(lambda xp, then, x, axis=axis: statistics(xp, then, x, axis), x)
    if len(x) <= 64:
        check_chain(lambda xp, then, x: softmax(xp, then, x, 0), x)
