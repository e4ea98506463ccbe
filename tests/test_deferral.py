import ctypes
import sys

import numpy as np
import pytest
from producers import Producer
from support import assert_same, check, is_pending, launches, random

import xarrgpu as xg
from xarrgpu._array import capsules
from xarrgpu._engine.costs import NEGLIGIBLE_BYTES
from xarrgpu._kernels import numpy_source

pytestmark = pytest.mark.main_devices


def launches_of(device, work):
    before = launches(device)
    result = work()
    if result is not None:
        xg.evaluate(result)
    return launches(device) - before


def test_each_of_these_is_one_launch(device):
    x, y, out = (xg.asarray(random(100, seed=seed)) for seed in range(3))

    def update():
        nonlocal out
        out += x * y
        return out

    def update_pending():
        product = x * y
        product += 1
        return product

    def assign():
        out[...] = out * 2 + x
        return out

    for work in (
        lambda: xg.sqrt(x) / y * x + x / y,
        lambda: xg.where(x > 0, x, 0).astype("int8"),
        lambda: (x * x).sum(),
        lambda: xg.exp(x).cumsum(),
        lambda: (x + 1).copy_if_into(out, lambda v: v > y),
        lambda: x.axpbyz(2, y, 3, out=x),
        lambda: xg.evaluate(x + y, x - y, x > y),
        update,
        update_pending,
        assign,
    ):
        assert launches_of(device, work) == 1


def test_reading_one_array_launches_no_other(device):
    x = xg.arange(4)
    y, z = x + 1, x + 2
    assert_same(y, np.arange(1, 5))
    assert is_pending(z)


def add_in_place(x):
    x += 1


@xg.elementwise
def successor(x):
    return x + 1


def clear(x):
    x[...] = 0


CLEARING = xg.Module(
    cuda="__global__ void clear(long long *x) { x[1] = x[2] = 0; }",
    opencl="kernel void clear(global long *x) { x[1] = x[2] = 0; }",
    python=clear,
)


def clear_through_dlpack(x):
    """Another library does the writing, so only the export itself can launch the readers."""
    if x.backend == "opencl":
        import pyopencl as cl

        capsule = x.__dlpack__()
        found = capsules.contents(capsule)
        queue = cl.CommandQueue(x.stream.native().context)
        buffer = cl.Buffer.from_int_ptr(found.data)
        cl.enqueue_copy(queue, buffer, np.zeros(x.shape, x.dtype), dst_offset=found.byte_offset)
    elif x.backend == "cuda":
        import cupy

        clear(cupy.from_dlpack(x))
    else:
        # Before 2.2, NumPy's import is read-only.
        ctypes.memset(np.from_dlpack(x).ctypes.data, 0, x.nbytes)


WRITES = {
    "assignment": lambda x: x.__setitem__(slice(1, None, 2), 0),
    "in place": add_in_place,
    "out": lambda x: xg.negative(x, out=x),
    "fill": lambda x: x[2:].fill(0),
    "set": lambda x: x.set(np.zeros(4, "int64")),
    "mask": lambda x: x.__setitem__(x > 1, 0),
    "cumsum": lambda x: xg.cumsum(x, out=x),
    "copy_if_into": lambda x: xg.arange(10, 14).copy_if_into(x, lambda v: v > 0),
    "native": lambda x: x.native().__setitem__(slice(None), 0),
    "python kernel": lambda x: successor(x, out=x),
    "module": lambda x: CLEARING.clear(x),
    "dlpack export": clear_through_dlpack,
    "dlpack import": lambda x: xg.from_dlpack(Producer(x)).fill(0),
}


@pytest.mark.parametrize("write", WRITES)
def test_pending_results_ignore_a_later_write(device, write):
    x = xg.arange(4)
    direct, element = x * 3, x[3]
    indirect = (x[::-1] + 1) * 2
    WRITES[write](x)
    assert x.tolist() != [0, 1, 2, 3]
    assert (direct.tolist(), indirect.tolist(), int(element)) == ([0, 3, 6, 9], [8, 6, 4, 2], 3)


def test_results_ignore_a_write_through_an_earlier_export(device):
    x = xg.arange(4)
    alias = xg.from_dlpack(Producer(x))
    tripled = x * 3
    alias.fill(0)
    assert (tripled.tolist(), x.tolist()) == ([0, 3, 6, 9], [0] * 4)


def test_the_truth_of_a_pending_result(device):
    x = xg.asarray([4, -6])
    for size in (0, 2):
        several = x[:size] * 2 > 0
        with pytest.raises(ValueError, match="ambiguous"):
            bool(several)
    single = [x[:1] * 2 > 0, x[1:] * 2 > 0, (x * 2).sum() > 0, (x * 2).sum() < 0]
    assert is_pending(single[0])
    assert [bool(each) for each in single] == [True, False, False, True]


def test_writes_to_and_from_pending_arrays(device):
    def program(xp, a):
        b = a + 1
        c = b * 2
        b += 1
        d = a * 5
        a[...] = d
        a += 1
        e = a - 1
        e[...] = 4
        return b, c, d, e

    check(program, np.arange(6))


def test_deep_chains_and_shared_nodes(fresh_device):
    x, d = xg.asarray([0, 1]), xg.asarray([1]) * 1
    for _ in range(30_000):
        x = x + 1
    for _ in range(60):
        d = d + d
    assert (x.tolist(), d.tolist()) == ([30_000, 30_001], [2**60])
    assert len(fresh_device._runtime.kernels) <= 5


@pytest.mark.only("cpu", "opencl-weak", "cuda")
@pytest.mark.parametrize("shape", [(4,), (2, 3, 2, 3), (2,) * 9])
def test_many_strided_inputs_fit_a_kernel_s_arguments(device, shape):
    hosts = [random(shape, "int32", seed) for seed in range(26)]

    def total(xp, *arrays):
        result = arrays[0]
        for k, array in enumerate(arrays):
            result = result * 3 + k + array.T.T[::-1, ...].swapaxes(0, -2 % array.ndim)
        return result

    check(total, *hosts)


def test_any_number_of_pending_arrays_survive_a_write_to_their_input(device):
    x = xg.arange(3)
    results = [x + k for k in range(500)]
    assert all(map(is_pending, results))
    x.fill(7)
    assert [int(result[0]) for result in results] == list(range(500))


def test_an_expression_that_keeps_being_used_is_stored(device):
    size = 64 if device.backend == "cpu" else NEGLIGIBLE_BYTES // 8
    a, b, c = (xg.asarray(random(size, seed=seed)) for seed in range(3))
    cheap, wide = a * 2, a * b + c
    for _ in range(4):
        float((cheap + 1).sum())
        float((wide + 1).sum())
    assert is_pending(cheap)
    assert not is_pending(wide)


def test_a_costly_expression_under_a_broadcast_is_stored(device):
    row, table = xg.asarray(random(8)), xg.asarray(random((50, 8)))
    for _ in range(2):
        costly, cheap = xg.exp(row), row + 1
        assert is_pending(table * costly + table * cheap)
        assert not is_pending(costly)
        assert is_pending(cheap)


@pytest.mark.only("cpu-numba", "opencl", "opencl-gpu-shaped", "cuda")
def test_new_scalars_and_sizes_compile_nothing(device):
    def work(size, a, b):
        xg.evaluate(x := xg.full(size, a, "float32"))
        y = x.axpbz(a, b)
        assert float(y[size // 2]) == np.float32(a) * np.float32(a) + np.float32(b)
        assert x[x > -b].size == size
        assert float((x - a).cumsum()[-1]) == float((x - a).sum()) == 0

    work(100, 2.0, 3.0)
    compiled = len(device._runtime.kernels)
    for size, a, b in [(7, 1.0, 1.0), (4097, 0.0, 2.5), (1_200_001, 5.5, 0.0)]:
        work(size, a, b)
    assert len(device._runtime.kernels) == compiled


@pytest.mark.only("cpu", "cpu-numba", "opencl", "cuda")
def test_a_new_scalar_at_every_step_costs_the_same_each_time(device):
    def cost_of_step(scalar):
        """Count the Python calls, which unlike the time do not depend on the machine's load."""
        nonlocal x
        events = []
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            x = x + scalar
            float(x[0])
        finally:
            sys.setprofile(None)
        return events.count("call")

    x, scalars = xg.asarray([0, 1], "float32"), [0.0, 1.0, -1.0, 2.0, *map(float, range(996))]
    usual = max([cost_of_step(scalar) for scalar in (7.0, -7.0) * 20][4:])
    compiled = len(device._runtime.kernels), numpy_source.on_places.cache_info().misses
    costs = sorted(map(cost_of_step, scalars))
    assert (len(device._runtime.kernels), numpy_source.on_places.cache_info().misses) == compiled
    # Finalisers and waits add to a few steps.
    assert costs[900] <= 2 * usual
    assert x.tolist() == [sum(scalars), sum(scalars) + 1]


@pytest.mark.only("cpu-numba", "opencl", "cuda")
def test_the_kernels_in_memory_are_bounded(fresh_device, monkeypatch):
    monkeypatch.setattr("xarrgpu._kernels.MAX_KERNELS", 2)
    x = xg.asarray([1, 2])
    results = [(x + 1).tolist(), (x * 3).tolist(), (-x).tolist(), (x + 1).tolist()]
    assert results == [[2, 3], [3, 6], [-1, -2], [2, 3]]
    assert len(fresh_device._runtime.kernels) <= 2
