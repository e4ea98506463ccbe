"""A driver may allow a kernel less than it allows the device, and a launch fewer work-items."""

import contextlib
import copy
import ctypes
import re
import threading
import types
import uuid
import warnings

import numpy as np
import pytest
from chains import check_chain, softmax
from folding import START, affine, affine_maps, assert_all_same, on_device, scanned
from support import assert_same, check, random

import xarrgpu as xg
from xarrgpu._backends.modules import KernelLimits
from xarrgpu._kernels.budgets import Budget
from xarrgpu._kernels.c_generators import SPECIAL_SIZE
from xarrgpu._modules.shapes import grids_for

grouped = pytest.mark.only("opencl-gpu-shaped")
NUMBERS = np.random.default_rng(0).integers(0, 50, 2 * SPECIAL_SIZE).astype("int32")


@contextlib.contextmanager
def limited(device, most_threads, how="threads"):
    """Let each kernel have `most_threads(source)`, and tell of more as one of the drivers does.

    Yield the source and the group size of each kernel that is built.
    """
    import pyopencl as cl

    # A schedule's kernels are compiled side by side.
    driver, built, own = device._driver, [], threading.local()
    compile_any, real_kernel, info = driver.compile, cl.Kernel, cl.kernel_work_group_info

    def compile_noting(source, *arguments):
        threads = int(re.search(r"#define GROUP_SIZE (\d+)", source)[1])
        own.latest = source, threads
        built.append(own.latest)
        if how == "compiler" and threads > most_threads(source):
            raise xg.CompileError("", source, "error: local memory (66032) exceeds limit (65536)")
        return compile_any(source, *arguments)

    class Kernel:
        def __init__(self, program, name):
            source, threads = own.latest
            self._most, self._real = most_threads(source), real_kernel(program, name)
            self._is_refused = threads > self._most
            if how == "apple" and self._is_refused:
                real_kernel(program, "no_such_kernel")
            self.set_scalar_arg_dtypes = self._real.set_scalar_arg_dtypes

        def get_work_group_info(self, question, hardware):
            if how == "threads" and question == info.WORK_GROUP_SIZE:
                return self._most
            if how == "memory" and question == info.LOCAL_MEM_SIZE and self._is_refused:
                return hardware.local_mem_size + 1
            return self._real.get_work_group_info(question, hardware)

        def __call__(self, *arguments, **options):
            assert not self._is_refused, "a kernel was launched beyond its limits"
            return self._real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        device._runtime.drop_kernels()
        patch.setattr(driver, "compile", compile_noting)
        patch.setattr("xarrgpu._backends.opencl.cl", Overridden(cl, Kernel=Kernel))
        try:
            yield built
        finally:
            device._runtime.drop_kernels()


class Overridden:
    def __init__(self, real, **changes):
        vars(self).update(changes, _real=real)

    def __getattr__(self, name):
        return getattr(self._real, name)


CALLS = {
    "map": lambda xp, a: a * 3 + 1,
    "turned map": lambda xp, a: a.reshape(256, -1) + a.reshape(-1, 256).T,
    "reductions": lambda xp, a: (a.sum(), a.reshape(-1, 4).max(1), a.reshape(-1, 64).argmin(0)),
    "scans": lambda xp, a: (xp.cumsum(a), xp.cumsum(a.reshape(4, -1), 1)),
    "compaction": lambda xp, a: a[a > 20],
    "tally": lambda xp, a: xp.bincount(a),
    "scatter": lambda xp, a: xp.add.at(a, a[:999] + 0, 1),
    "sorts": lambda xp, a: (xp.argsort(a, stable=True), xp.sort(a.reshape(-1, 64))),
    "search": lambda xp, a: xp.searchsorted(xp.arange(0, 50, 3, dtype="int32"), a),
    "equal indices": lambda xp, a: a.__setitem__(a[:999] + 0, xp.arange(999, dtype="int32")),
    "matmul": lambda xp, a: a.reshape(128, -1) @ a.reshape(-1, 128),
}


@grouped
@pytest.mark.parametrize(
    "most", [*[pytest.param(n, marks=pytest.mark.costly) for n in (200, 20)], 8]
)
@pytest.mark.parametrize("name", CALLS)
def test_every_kernel_runs_in_smaller_groups(device, name, most):
    with limited(device, lambda source: most, "compiler") as built:
        check(CALLS[name], NUMBERS)
    sizes = {threads for _, threads in built}
    assert max(sizes) > most >= min(sizes)


@grouped
@pytest.mark.parametrize("how", ["threads", "memory", "apple", "compiler"])
def test_each_way_of_refusing_is_heeded_and_remembered(device, how):
    with limited(device, lambda source: 64, how) as built:
        for size in (1000, 2000):
            check(CALLS["map"], NUMBERS[:size])
    assert [threads for _, threads in built] == [256, 128, 64]


@grouped
def test_a_scan_is_planned_for_its_budget_of_local_memory(device):
    def packs(local_bytes):
        budget = Budget(256, local_bytes)
        with limited(device, lambda source: 256) as built, pytest.MonkeyPatch.context() as patch:
            patch.setattr("xarrgpu._kernels.budgets.full_budget", lambda driver: budget)
            check(lambda xp, a: xp.cumsum(a), NUMBERS)
        return max(int(n) for text, _ in built for n in re.findall(r"#define PACKS (\d+)", text))

    assert packs(12 << 10) < packs(48 << 10)


@grouped
def test_a_kernel_that_never_fits_is_named_as_such(device):
    x = xg.asarray(NUMBERS)
    with limited(device, lambda source: 0, "compiler"):
        y = x + 1
        with pytest.raises(xg.CompileError, match=r"(?s)groups of one thread.*exceeds limit"):
            xg.evaluate(y)
    assert_same(y, NUMBERS + 1)


@grouped
@pytest.mark.parametrize(
    "fold",
    [
        lambda y: y.sum(),
        lambda y: y.reshape(32, -1).sum(1),
        lambda y: y.reshape(-1, 8).sum(1),
        lambda y: y.cumsum(),
        lambda y: y.reshape(8, -1).cumsum(1),
    ],
    ids=["sum", "sums of rows", "short sums", "cumsum", "cumsum of rows"],
)
def test_a_sums_order_does_not_depend_on_whether_its_fused_kernel_fits(device, fold):
    x = xg.asarray(random(1 << 17))
    # The terms nearly cancel, so that each order has its own bits.
    mean = float(abs(x).mean())
    stored = abs(x) - mean
    xg.evaluate(stored)
    expected = xg.asnumpy(fold(stored))

    def most_threads(source):
        return 64 if re.search(r"v\d+ = .*abs", source) else 256

    with limited(device, most_threads, "compiler") as built:
        assert_same(fold(abs(x) - mean), expected)
    assert {64, 256} <= {threads for _, threads in built}


@pytest.mark.costly
@grouped
@pytest.mark.parametrize(("refused", "sizes"), [("EACH_PHASE", [256]), ("fold_team", [256, 128])])
def test_a_refused_chain_changes_no_order(device, refused, sizes):
    """A chain takes smaller groups only where its reductions would, and else runs in steps."""
    with limited(device, lambda source: 128 if refused in source else 256) as built:
        check_chain(softmax, random((3, 4001)))
    assert [threads for source, threads in built if "EACH_PHASE" in source] == sizes


@grouped
def test_a_users_scan_runs_in_smaller_groups(device):
    hosts = affine_maps(5000)
    with limited(device, lambda source: 32, "compiler"):
        first, second = on_device(hosts)
        got = xg.scan(affine, (first + 0, second * 1), START)
        assert_all_same(got, scanned(affine, hosts, START))


@pytest.mark.only("opencl", "opencl-gpu-shaped")
@pytest.mark.parametrize("name", ["map", "reductions", "scans", "matmul"])
def test_a_grid_with_too_many_work_items_takes_several_launches(device, name, monkeypatch):
    import pyopencl as cl

    most, sizes = 3 * (256 if device._driver.traits.kernel_style == "groups" else 1), []
    hosts = np.tile(NUMBERS, 4)

    def noting(program, name):
        def launch(queue, total, *arguments, **options):
            sizes.append(total[0])
            return real(queue, total, *arguments, **options)

        real = cl.Kernel(program, name)
        for method in ("set_scalar_arg_dtypes", "get_work_group_info"):
            setattr(launch, method, getattr(real, method))
        return launch

    device._runtime.drop_kernels()
    monkeypatch.setattr("xarrgpu._backends.opencl._ITEMS_IN_A_LAUNCH", most)
    monkeypatch.setattr("xarrgpu._backends.opencl.cl", Overridden(cl, Kernel=noting))
    try:
        check(CALLS[name], hosts)
    finally:
        device._runtime.drop_kernels()
    assert max(sizes) == most


@pytest.mark.only("opencl")
def test_a_users_kernel_on_amd_has_32_bits_of_threads_along_an_axis(device):
    from xarrgpu._backends.opencl_modules import _most_items

    amd = types.SimpleNamespace(extensions="cl_amd_device_attribute_query", address_bits=64)
    limits = KernelLimits(256, 64, (256,) * 3, (2**32 - 1,) * 3, 0, most_items=_most_items(amd))
    assert grids_for("k", limits, (2, 2**32 - 256), None)
    for size, group in [(2**32, None), (2**32 - 1, (256,))]:
        with pytest.raises(ValueError, match="4294967295 threads along an axis"):
            grids_for("k", limits, (size,), group)


@pytest.mark.only("opencl")
def test_a_users_kernel_that_the_driver_will_not_create_is_a_compile_error(device, monkeypatch):
    import pyopencl as cl

    def refuse(program, name):
        return cl.Kernel(program, "no_such_kernel")

    monkeypatch.setattr("xarrgpu._backends.opencl.cl", Overridden(cl, Kernel=refuse))
    with pytest.raises(xg.CompileError, match="refused greedy, which may need too much local"):
        xg.Module(opencl="kernel void greedy(global int *y) { *y = 1; }").build()


@pytest.mark.only("opencl")
def test_apples_clock_counts_ticks(device, monkeypatch):
    def mach_timebase_info(ratio):
        ratio[:] = 125, 3

    system = types.SimpleNamespace(mach_timebase_info=mach_timebase_info)
    monkeypatch.setattr(
        "xarrgpu._backends.opencl_queue.ctypes", Overridden(ctypes, CDLL=lambda name: system)
    )
    driver = copy.copy(device._runtime.driver)
    for driver.platform, ticks_a_second in [("Apple", 24_000_000), ("Another", 10**9)]:
        clock = driver.new_clock()
        later = clock._seconds(clock._origin + ticks_a_second)
        assert later - clock._seconds(clock._origin) == pytest.approx(1)


@grouped
def test_a_build_log_is_silenced_without_a_filter_for_all_threads(device):
    import pyopencl as cl

    driver, seen = device._runtime.driver, []

    class Program:
        def build(self, *arguments, **options):
            seen.append(list(warnings.filters))
            # A driver that finds a text in its cache gives no log.
            source = f'#warning "look"\n__kernel void noisy_{uuid.uuid4().hex}() {{}}'
            return cl.Program(driver.context, source).build(*arguments, **options)

    with warnings.catch_warnings(action="error"):
        driver._built(Program(), [])
        assert seen == [warnings.filters]
        with pytest.raises(cl.CompilerWarning):
            Program().build([])
