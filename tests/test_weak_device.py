"""Whole float32 programs on a device that refuses whatever OpenCL does not promise."""

import contextlib

import numpy as np
import pytest
import weakening
from everyday import WORKLOADS
from support import assert_close, assert_same, check, random
from weakening import RefusedError

import xarrgpu as xg
from xarrgpu._kernels.c_operands import render_context

pytestmark = pytest.mark.only("opencl-weak")

QUICK_PROGRAMS = ("gray_scott",)


def kernel_of(driver, statements, group_size=1):
    opening = f"#define GROUP_SIZE {group_size}\n{render_context([('i64', 'x')], [])}"
    body = f"{opening}\nKERNEL run(PARAMETERS) {{ OPEN_CONTEXT; {statements} }}"
    return driver.build(body, group_size)


def test_it_refuses_what_it_lacks(device):
    driver = device._runtime.driver
    cells = weakening.LOCAL_BYTES // 8 + 1
    local = f"SHARED volatile i64 a[{cells}]; a[c->x[0]] = 1; BARRIER(); c->x[0] = a[c->x[1]];"
    for lack, attempt in {
        "no float64": lambda: kernel_of(driver, "c->x[0] = (double)c->x[1] / 3;"),
        "no groups of 128": lambda: kernel_of(driver, "", 128),
        "local memory": lambda: kernel_of(driver, local),
        "1032 bytes of arguments": lambda: kernel_of(driver, "").bind(1, 1, bytes(1000), 16),
        "no allocation": lambda: driver.allocate(weakening.ALLOCATION_BYTES + 1),
    }.items():
        with pytest.raises(RefusedError, match=lack):
            attempt()
    with pytest.raises(xg.CompileError, match="SWAP_IF_64"):
        kernel_of(driver, "SWAP_IF_64(c->x, (u64)0, (u64)1);")


def test_an_array_may_fill_an_allocation_and_no_more(device):
    size = weakening.ALLOCATION_BYTES // 4
    with xg.Pool() as pool:
        assert xg.empty(size, "float32").size == size
        with pytest.raises(xg.OutOfMemoryError, match=r"128.0 MiB in one allocation"):
            xg.empty(size + 1, "float32")
    pool.trim()


@pytest.mark.thorough
def test_the_largest_array_needs_no_larger_temporary(device):
    size = weakening.ALLOCATION_BYTES // 4
    host = (np.arange(size, dtype="int32") % 7 == 0).astype("float32")
    with xg.Pool() as pool:
        x = xg.asarray(host)
        assert int(x.argmin()) == 1
        assert float(x.sum()) == float(x.cumsum()[-1]) == x[x > 0].size == host.sum()
        assert_same(xg.sort(x), np.sort(host))
    del x
    pool.trim()


def test_more_operands_than_the_arguments_hold(device):
    """Each has strides of its own along six axes."""

    def total(xp, a):
        views = [a.transpose(np.roll(range(6), k))[..., :: 1 if k < 6 else -1] for k in range(12)]
        return sum(view * (k + 0.5) for k, view in enumerate(views))

    check(total, random((2,) * 6))


def in_float32(value):
    is_wide = isinstance(value, np.ndarray) and value.dtype == np.float64
    return value.astype("float32") if is_wide else value


def as_tuple(result):
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def assert_as_on_numpy(function, *inputs):
    """NumPy's float64 is float32 here, so rounding errors may be those of a long float32 sum."""
    ours = [xg.asarray(x) if isinstance(x, np.ndarray) else x for x in inputs]
    theirs = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]
    results = zip(as_tuple(function(xg, *ours)), as_tuple(function(np, *theirs)), strict=True)
    for got, wanted in results:
        wanted = np.asarray(wanted)
        assert_close(got, wanted.astype(got.device._runtime.implicit(wanted.dtype)), ulps=256)


@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in QUICK_PROGRAMS else pytest.mark.costly) for n in WORKLOADS],
)
def test_programs(device, name):
    inputs = WORKLOADS[name].make(np.random.default_rng(0), 0.001)
    # This one names float64.
    refusal = pytest.raises(TypeError, match="has no float64")
    with refusal if name == "droplets" else contextlib.nullcontext():
        assert_as_on_numpy(WORKLOADS[name].run, *map(in_float32, inputs))


# NumPy computes many of these in float64, or from integers into it.
CALLS = """
xp.mean(i), xp.std(i), xp.var(m, 0), xp.average(x, weights=i + 1)
xp.median(m, 1), xp.quantile(x, [0.1, 0.77]), xp.percentile(i, 35)
xp.nanmean(m, 0), xp.nanstd(x), xp.nanmedian(x), xp.nancumsum(x), xp.nanargmax(x)
xp.cov(m), xp.corrcoef(m)
xp.histogram(x, 7)
xp.histogram(x, 5, (-1, 1), weights=x, density=True)
xp.histogram2d(x, x[::-1], 3)
xp.bincount(i, x), xp.digitize(x, xp.asarray([-1.0, 0.5]))
xp.linspace(0, 1, 77), xp.logspace(0, 2, 9), xp.geomspace(1, 9, 5), xp.arange(0.5, 9, 0.25)
xp.eye(5), xp.tri(4), xp.ones(3) / 3, xp.full(3, 0.1), xp.vander(x[:4])
xp.hanning(9), xp.blackman(9), xp.kaiser(9, 3), xp.bartlett(9)
i / 3, i**0.5, xp.sqrt(i), xp.hypot(i, 2), xp.arctan2(i, 3), i + x, i // 0.75
xp.round(x, 2), xp.round(i * 17, -1), xp.sinc(x), xp.i0(x), xp.float_power(i, 2)
xp.interp(x, xp.sort(x[:9]), x[9:18]), xp.unwrap(x * 3), xp.polyval(x[:3], x)
xp.gradient(m)
xp.gradient(i), xp.trapezoid(i), xp.diff(x), xp.cumprod(x[:9]), xp.cumsum(i)
xp.convolve(x, x[:5]), xp.correlate(x, x[:5], "same")
m @ m.T, xp.einsum("ij,kj->i", m, m), xp.outer(x[:5], i[:5]), xp.kron(m[:2], m[:2])
xp.linalg.norm(m), xp.linalg.norm(i), xp.linalg.norm(x, 3), xp.cross(m[:, :3], m[:, 3:6])
xp.linalg.solve(m @ m.T, x[:12]), xp.linalg.svdvals(m), xp.fft.rfft(i), xp.fft.fftfreq(9)
xp.exp(1j * x), xp.angle(i + 1j), xp.abs(x + 2j), (x + 1j) / (i + 2j), xp.sqrt(x + 0j)
xp.isclose(x, x + 1e-9), xp.nan_to_num(x), xp.clip(i, 0.5, 3.5), xp.where(i > 2, i, 0.5)
xp.pad(m, 2, "mean"), xp.pad(x, 3, "linear_ramp"), xp.concatenate([x, i])
xp.unique(i, return_inverse=True, return_counts=True)
xp.sort(x), xp.argsort(i, stable=True), xp.isin(i, x), xp.searchsorted(xp.sort(x), i)
x.astype("float16") * 3, i.astype("uint64") + i, xp.frexp(x)[0], xp.ldexp(x, i)
""".strip().splitlines()


@pytest.mark.costly
@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
@pytest.mark.parametrize("call", CALLS)
def test_functions(device, call):
    function = eval(f"lambda xp, x, m, i: ({call})")
    assert_as_on_numpy(function, random(300), random((12, 25)), random(300, "uint8") % np.int64(9))


@pytest.mark.costly
@pytest.mark.parametrize(
    ("name", "arguments", "mean"),
    [
        ("uniform", (1, 3), 2),
        ("normal", (5, 1), 5),
        ("gamma", (2.5,), 2.5),
        ("beta", (2, 6), 0.25),
        ("poisson", (40,), 40),
        ("binomial", (100, 0.3), 30),
        ("geometric", (0.25,), 4),
        ("integers", (0, 11), 5),
    ],
)
def test_random_numbers(device, name, arguments, mean):
    drawn = getattr(xg.random.default_rng(0), name)(*arguments, size=40_000)
    assert float(drawn.mean()) == pytest.approx(mean, rel=0.02)
