"""Unless the group is given, no thread runs beyond the size of a kernel that does not expect it."""

import math
import random

import numpy as np
import pytest
from cuda_compiler import describe
from support import assert_same

import xarrgpu as xg
from xarrgpu._backends.modules import Coupling, Grid, KernelLimits
from xarrgpu._modules.shapes import grids_for

pytestmark = pytest.mark.main_devices

GPU = KernelLimits(1024, 32, (1024, 1024, 64), (2**31 - 1, 65535, 65535), 0)
PRIME = 1009

UNGUARDED = xg.Module(
    cuda="""
    #define I (blockIdx.x * blockDim.x + threadIdx.x)
    __global__ void count(int *y) { y[I] += 1; }
    __global__ void measure(int *y) { y[I] += gridDim.x * blockDim.x; }
    __global__ void guarded(int *y, int n) { if (I < n) y[I] += 1; }
    __global__ void together(int *y) { y[I] += __shfl_down_sync(~0u, y[I], 1); }
    """,
    opencl="""
    #define I get_global_id(0)
    int width(void) { return get_global_size(0); }
    kernel void count(global int *y) { y[I] += 1; }
    kernel void measure(global int *y) { y[I] += width(); }
    kernel void together(global int *y) { barrier(CLK_GLOBAL_MEM_FENCE); }
    """,
)


@pytest.mark.only("cuda", "opencl")
@pytest.mark.parametrize(("name", "added"), [("count", 1), ("measure", PRIME)])
def test_a_kernel_without_a_bounds_test_stays_in_its_view(device, name, added):
    base = xg.asarray(np.zeros(2 * PRIME, np.int32))
    for _ in range(2):
        UNGUARDED[name](base[:PRIME])
    assert_same(base, np.repeat(np.int32([2 * added, 0]), PRIME))


@pytest.mark.only("cuda", "opencl")
def test_a_given_group_rounds_the_size_up(device):
    base = xg.asarray(np.zeros(300, np.int32))
    UNGUARDED.count(base[:5], group=256)
    assert_same(base, (np.arange(300) < 256).astype(np.int32))


@pytest.mark.only("cuda", "opencl")
def test_a_launch_that_must_be_slow_says_so(device):
    with pytest.warns(RuntimeWarning, match="measure is slow .* pass group=") as caught:
        UNGUARDED.measure(np.zeros(65537, np.int32))
    assert caught[0].filename == __file__


@pytest.mark.only("opencl")
def test_what_opencl_threads_depend_on(device):
    entries = [UNGUARDED._entry(device._runtime, n) for n in ("count", "measure", "together")]
    assert [entry.version.limits.coupling for entry in entries] == list(Coupling)


def test_what_cuda_threads_depend_on():
    assert {n: (k.coupling, k.compares) for n, k in describe(UNGUARDED).kernels.items()} == {
        "count": (Coupling.SHAPE, False),
        "measure": (Coupling.SHAPE, False),
        "guarded": (Coupling.SHAPE, True),
        "together": (Coupling.THREADS, False),
    }


@pytest.mark.parametrize(
    ("size", "group", "groups"),
    [
        ((1000,), (256, 1, 1), (4, 1, 1)),
        ((5,), (8, 1, 1), (1, 1, 1)),
        ((100, 100), (32, 8, 1), (4, 13, 1)),
        ((1000, 3), (4, 64, 1), (1, 16, 1)),
        ((64, 64, 64), (32, 4, 2), (2, 16, 32)),
        ((1000, 1, 1), (1, 1, 64), (1, 1, 16)),
        ((4_000_000, 64), (4, 64, 1), (16, 62500, 1)),
    ],
)
def test_whole_groups_respect_a_gpus_limits(size, group, groups):
    limits = GPU._replace(tests_index=True)
    assert grids_for("k", limits, size, None) == [Grid(groups, group)]
    with pytest.raises(ValueError, match="Put the long axis last"):
        grids_for("k", limits, (10**9, 1), None)
    with pytest.raises(ValueError, match="the device allows at most"):
        grids_for("k", limits, (128, 1, 1), (128, 1, 1))


@pytest.mark.parametrize(
    ("coupling", "tests_index", "size", "groups"),
    [
        (Coupling.NOTHING, False, 10**6, [250]),
        (Coupling.NOTHING, False, 10**6 + 3, [256, 1]),
        (Coupling.SHAPE, False, 10**6 + 3, [1]),
        (Coupling.SHAPE, True, 10**6 + 3, [256]),
        (Coupling.SHAPE, True, 10**6, [250]),
        (Coupling.THREADS, False, 10**6, [64]),
    ],
)
def test_exact_groups_are_large_where_they_can_be(coupling, tests_index, size, groups):
    limits = GPU._replace(coupling=coupling, tests_index=tests_index)
    assert [grid.group[0] for grid in grids_for("k", limits, (size,), None)] == groups


@pytest.mark.parametrize("coupling", Coupling)
def test_each_thread_runs_once(coupling):
    chance, limits = random.Random(0), GPU._replace(coupling=coupling)
    for rank in [1, 2, 3] * 30:
        size = tuple(chance.randint(1, (50_000, 700, 70)[rank - 1]) for _ in range(rank))
        runs, threads = np.zeros((*size[::-1], 1, 1)[:3], np.int8), 0
        grids = grids_for("k", limits, size, None)
        for groups, group, first in grids:
            extents = np.multiply(groups, group)
            runs[tuple(map(slice, first, first + extents))] += 1
            threads += extents.prod()
            assert math.prod(group) <= 256
            assert group[2] <= 64
            assert coupling is not Coupling.THREADS or math.prod(group).bit_count() == 1
        assert threads == runs.size
        assert (runs == 1).all()
        assert coupling is Coupling.NOTHING or len(grids) == 1
