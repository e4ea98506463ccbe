"""A device without float64 is not chosen unasked, and gives NumPy's results or a refusal.

The other tests switch narrowing on. These run on the CPU backend made to deny float64, which
compiles nothing, and those that depend on the backend also on the weak OpenCL device.
"""

import dataclasses
import io
import math
import operator
import pickle

import numpy as np
import pytest
import variants
from support import assert_close, assert_same, special_values

import xarrgpu as xg
from xarrgpu._runtime import device as device_module

TIMES = 1.7e9 + np.arange(3)
HOSTS = {
    "x": np.float32([0.1, 0.25, 0.5, 0.7, 1.5, 9]),
    "m": np.float32([[4, 1, 0], [1, 3, 1], [0, 1, 5]]),
    "i": np.array([0, 1, 1, 2, 2**24 + 1, 2**24 + 2]),
    "gaps": np.float32([[1, np.nan, 4, 2, 8], [np.nan, 3, 5, np.nan, 6]]),
}


def refused():
    return pytest.raises(TypeError, match=r"has no (float64|complex128).*XARRGPU_NARROW_FLOAT64=1")


def evaluated(call, xp):
    arrays = {name: xp.asarray(host.copy()) for name, host in HOSTS.items()}
    rng = xp.random.default_rng(0)
    return eval(f"({call})", {"xp": xp, "np": np, "io": io, "TIMES": TIMES, "rng": rng, **arrays})


def without_narrowing(device, monkeypatch):
    # Closing drops what the device remembers of narrowed calls.
    device.close()
    monkeypatch.delenv("XARRGPU_NARROW_FLOAT64")
    with device:
        yield device
        device.synchronize()


@pytest.fixture
def single(monkeypatch):
    yield from without_narrowing(variants.device("cpu-single"), monkeypatch)


@pytest.fixture
def weak(variant, monkeypatch):
    yield from without_narrowing(variants.device(variant), monkeypatch)


on_weak_device = pytest.mark.only("opencl-weak")


def gpu(name, float64):
    driver = type(xg.Device("cpu")._driver)()
    driver.name, driver.backend, driver.is_gpu = name, "opencl", True
    driver.limits = dataclasses.replace(driver.limits, float64=float64)
    return driver


@pytest.mark.parametrize("has_second", [False, True])
def test_it_is_used_only_when_it_is_named(monkeypatch, has_second):
    cpu, drivers = xg.Device("cpu"), [gpu("Laptop", False), *[gpu("Desktop", True)] * has_second]
    monkeypatch.delenv("XARRGPU_DEVICE", raising=False)
    monkeypatch.setattr(device_module, "find_drivers", lambda backend: drivers)
    monkeypatch.setattr(device_module, "_found", {"cuda": "no card", "cpu": [cpu]})
    monkeypatch.setattr(device_module, "_known", [cpu])
    monkeypatch.setattr(device_module, "_default", None)
    laptop, *others = device_module.backend_devices("opencl")
    assert xg.devices() == [*others, cpu]
    assert xg.devices(all=True) == [*others, cpu, laptop]
    assert xg.Device() is xg.Device(0) is xg.devices()[0]
    assert xg.Device("laptop") is xg.Device("opencl") is xg.Device("opencl:0") is laptop
    assert_same(xg.asarray(TIMES), TIMES)
    assert_same(next(iter(xg.pipeline(lambda batch: batch + 1, [TIMES]))), TIMES + 1)
    for each in others:
        each.close()


NEED_FLOAT64 = """
xp.asarray(TIMES)
xp.array([0.1, 0.2])
xp.asarray(0.1)
xp.asarray([1j])
xp.asarray(TIMES, copy=False)
xp.asarray([1], float)
xp.asarray([x[0], 0.1])
xp.frombuffer(TIMES.tobytes())
xp.loadtxt(io.StringIO("1 2"))
xp.zeros(3)
xp.ones(3, complex)
xp.full(3, 0.1)
xp.eye(2)
xp.zeros_like(TIMES)
xp.linspace(0, 1)
xp.geomspace(1, 2)
xp.arange(0.5, 3)
xp.mgrid[0:1:3j]
xp.hanning(4)
xp.fft.fftfreq(4)
x.astype(float)
x.view(float)
i / 3
i * 0.5
i + x
x == i
x != TIMES[:, None]
(x > 0) * 0.5
x * np.float64(2)
TIMES[:, None] + x
x.__iadd__(np.ones(6))
xp.sqrt(i)
i.mean()
i.std()
xp.median(i)
xp.where(x > 0, 1.0, 0.0)
xp.concatenate([x, TIMES])
xp.interp(x, x, x)
xp.cov(m)
xp.histogram(i)
xp.bincount(i % 3, x)
xp.fft.fft(i)
xp.linalg.norm(i)
""".strip().splitlines()


@pytest.mark.parametrize("call", NEED_FLOAT64)
def test_float64_is_refused_with_the_remedy(single, call):
    evaluated(call, np)
    with pytest.raises(TypeError, match=r"has no (float64|complex128).*another device"):
        evaluated(call, xg)


@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
def test_a_result_of_the_host_is_refused(single):
    with refused():
        xg.apply_along_axis(lambda row: TIMES, 0, xg.ones(3, "float32"))
    with refused():
        xg.unique(xg.roots(xg.asarray([1, -3, 2])))


def test_a_replay_and_a_pipeline_refuse_it(single):
    with refused():
        xg.capture(lambda x: x + 1, TIMES)
    with refused():
        list(xg.pipeline(lambda x: x + 1, [TIMES], devices=single))


@on_weak_device
def test_it_does_not_arrive_from_elsewhere(weak):
    elsewhere = xg.asarray(TIMES, device="cpu")
    stored = pickle.dumps(elsewhere)
    for arrive in (
        lambda: xg.asarray(TIMES),
        lambda: xg.asarray(elsewhere, device=weak),
        lambda: elsewhere.to_device(weak),
        lambda: xg.from_dlpack(TIMES, device=weak),
        lambda: xg.from_dlpack(elsewhere, device=weak),
        lambda: pickle.loads(stored),
    ):
        with pytest.raises(TypeError, match=r"has no float64|holds float64"):
            arrive()
    assert_same(xg.asarray(TIMES, "float32"), TIMES.astype("float32"))


def test_narrowing_is_one_setting(single, monkeypatch):
    with refused():
        xg.asarray(TIMES)
    assert xg.result_type(xg.arange(3), 0.5) == np.float64
    monkeypatch.setenv("XARRGPU_NARROW_FLOAT64", "1")
    assert_same(xg.asarray(TIMES), TIMES.astype("float32"))
    assert_same(xg.asarray(TIMES, device="cpu"), TIMES)
    assert xg.result_type(xg.arange(3), 0.5) == np.float32
    monkeypatch.setenv("XARRGPU_NARROW_FLOAT64", "yes")
    with pytest.raises(ValueError, match="XARRGPU_NARROW_FLOAT64 must be one of 0, 1"):
        xg.zeros(3)


# NumPy's result is no float64, though most of these use one on the way.
ON_THE_DEVICE = """
(x * 0.1 + 2).mean(), x.std(), xp.where(x > 0.3, x, 0.5), x.clip(0.2, 0.6), xp.round(x, 1)
xp.asarray(TIMES, "float32"), xp.full(3, 0.1, "float32"), xp.arange(0, 1, 0.1, "float32")
xp.linspace(0, 1, 7, dtype="float32"), xp.logspace(0, 2, 5, dtype="float32")
xp.linspace(1.7e9, 1.7e9 + 2, 3, dtype=int), xp.geomspace(1, 9, 4, dtype="float32")
xp.round(i, -1), i.sum(), i // 3, xp.isin(i, [1, 2**24 + 1])
xp.median(x), xp.percentile(x, 35), xp.nanquantile(gaps, 0.3, 1), xp.nanmedian(gaps, 1)
xp.nanquantile(gaps, [0.3, 0.9], 1, method="nearest"), xp.quantile(i, [0.9], method="lower")
*xp.histogram(x, 4), *xp.histogram(x, "auto"), *xp.histogram(x, "scott")
xp.cov(m, dtype="float32"), xp.gradient(x, 0.1), xp.fft.rfft(x), xp.linalg.solve(m, m[0])
x.__setitem__(slice(3), TIMES) or x, xp.copyto(m, TIMES) or m
x.fill(np.float64(0.1)) or x, xp.copyto(m, np.float64(0.1)) or m
""".strip().splitlines()
THROUGH_THE_HOST = """
xp.isin(x, [0.1, 0.25]),
xp.isclose(i, 2**24 + 1, 0, 0), xp.array_equal(x, np.array(x, float)), xp.allclose(x, [0.1] * 6)
*xp.histogram(x, [0, 1, 2]),
xp.quantile(x, 0.4, method="inverted_cdf", weights=x),
""".strip().splitlines()


def assert_as_on_numpy(call):
    for got, expected in zip(evaluated(call, xg), evaluated(call, np), strict=True):
        assert_close(got, expected, ulps=4)


@pytest.mark.parametrize("call", ON_THE_DEVICE)
def test_float32_programs_need_no_setting(single, call):
    assert_as_on_numpy(call)


@pytest.mark.parametrize("call", THROUGH_THE_HOST)
def test_an_intermediate_that_needs_float64_is_computed_on_the_host(single, call):
    with pytest.warns(xg.HostFallbackWarning, match="no float64"):
        assert_as_on_numpy(call)


def test_python_numbers_adapt_in_vectors(single):
    x = xg.asarray([1, 2], "float32")
    assert_same(xg.pack_vectors(x, 0.1, 3), np.float32([[1, 0.1, 3], [2, 0.1, 3]]))


def test_a_quantile_among_gaps_keeps_its_place(single):
    host = np.arange(1001, dtype="float32")
    q = 0.5 - 1e-9
    assert float(xg.nanquantile(xg.asarray(host), q, method="lower")) == 499


@on_weak_device
def test_the_demo_runs_in_float32(weak, tmp_path, capsys):
    from xarrgpu._cli import demo

    np.save(tmp_path / "data.npy", np.float32([*[0, 1] * 50, 99]))
    assert demo.run(str(tmp_path / "data.npy"), weak) == 0
    assert "matches NumPy" in capsys.readouterr().out
    np.save(tmp_path / "times.npy", TIMES)
    with pytest.raises(ValueError, match=r"has no float64.*XARRGPU_NARROW_FLOAT64=1"):
        demo.run(str(tmp_path / "times.npy"), weak)


# Users' kernels

STEP = 1 - 1e-9


def halved(number):
    return number / 2


def relaxed(x, rate):
    return x * ((1 - halved(2 * rate)) * 1e9) + (1.0 if x > 0.3 else -0.1)


def elapsed(x, start, now, table):
    total = 0.0
    for k in range(3):
        total += table[k] * math.sin(now - start) * (1 / len(table))
    return total + x * np.float32(np.float64(now) - start) if now > start else x


@on_weak_device
def test_a_kernel_s_scalars_are_combined_in_float64(weak):
    host = HOSTS["x"]
    x = xg.asarray(host)
    for rate in (STEP, 0.5, STEP):
        expected = np.array([relaxed(each, rate) for each in host])
        assert_same(xg.elementwise(relaxed)(x, rate), expected)
    for start, now in (TIMES[:2].tolist(), TIMES[1::-1].tolist()):
        expected = np.array([elapsed(each, start, now, host) for each in host])
        assert_same(xg.elementwise(elapsed)(x, start, now, x.copy()), expected)


def scaled(x, gain):
    return x * (gain - 1.7e9)


def keep(index, item, out, gain):
    out[index] = item * (gain - 1.7e9)


def test_scans_take_scalars_likewise(single):
    x, out = xg.asarray([1, 2, 3], "float32"), xg.zeros(3, "float32")
    assert_same(xg.scan(lambda a, b: a + b, x, 0.0), np.float32([1, 3, 6]))
    xg.ScanKernel(scaled, operator.add, 0.0, keep)(x=x, out=out, gain=1.7e9 + 2)
    assert_same(out, np.float32([4, 12, 24]))


def test_a_kernel_that_needs_float64_is_refused(single):
    x, i = xg.asarray(HOSTS["x"]), xg.asarray(HOSTS["i"])
    for compute in (
        lambda: xg.elementwise(lambda k: np.float32(k * 0.1))(i),
        lambda: xg.elementwise(lambda k: k / 3 > 1)(i),
        lambda: xg.elementwise(lambda v: np.float32(float(v) + 1.7e9))(x),
        lambda: xg.elementwise(lambda v, t: v + t > 0)(x, TIMES[0]),
        lambda: xg.elementwise(lambda v, k: v * TIMES[k] > 0)(x, 0),
        lambda: xg.elementwise(lambda v: 0.1 if v > 0 else 0.2)(x),
        lambda: xg.elementwise(lambda t: np.float32(t))(TIMES),
        lambda: xg.reduce(max, i, -np.inf),
        lambda: xg.scan(lambda a, b: a + b, (x > 0), 0.0),
    ):
        with pytest.raises((TypeError, xg.CompileError), match=r"no float64.*NARROW_FLOAT64=1"):
            compute()


# Comparisons, searches and draws


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int32", "int64", "uint64", "float16", "float32"]
)
def test_comparisons_with_a_float64_scalar_are_exact(single, dtype):
    host = special_values(dtype)
    x = xg.asarray(host)
    bounds = [0.1, 0.5, 2.0, 7.000000001, 255.5, 2**31 - 0.5, 1e-50, 1e30, 1e300, math.inf]
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        compare = getattr(operator, name)
        for bound in map(np.float64, [*bounds, *(-each for each in bounds), math.nan]):
            assert_same(compare(x, bound), compare(host, bound), f"{name} {bound}")
            assert_same(compare(bound, x), compare(bound, host), f"{bound} {name}")
            if host.dtype.kind != "f":
                assert_same(compare(x, float(bound)), compare(host, bound), f"{name} {bound}")


@pytest.mark.parametrize(
    "call",
    [
        "xp.searchsorted(x, [0.1, 0.7]),",
        "x.searchsorted([0.1, 0.7]),",
        "xp.digitize(x, [0.1, 0.7]),",
        "xp.histogram(x, 3, weights=x)",
        "xp.pad(i, 1, 'mean'), xp.linalg.matrix_rank(m.astype(int))",
        "xp.linalg.lstsq(m, m[0] + 1)[::3]",
    ],
)
def test_searches_and_sums_that_need_float64_run_on_the_host(single, call):
    with pytest.warns(xg.HostFallbackWarning, match="no float64"):
        assert_as_on_numpy(call)


def test_updates_at_indices_take_any_numbers(single):
    assert_as_on_numpy("xp.add.at(x, [0, 0], 1) or xp.subtract.at(x, [1, 2], [0.1, 0.2]) or x,")


def test_a_cast_brings_float64_from_elsewhere(single):
    assert_same(xg.astype(TIMES, "float32"), TIMES.astype("float32"))
    elsewhere = xg.asarray(TIMES, device="cpu")
    assert_same(xg.asarray(elsewhere, "float32", device=single), TIMES.astype("float32"))


@pytest.mark.parametrize(
    "call",
    [
        "rng.random(3)",
        "rng.random()",
        "rng.standard_normal(3)",
        "rng.uniform(1.7e9, 1.7e9 + 2, 3)",
        "rng.normal(x)",
        "rng.dirichlet([1, 2])",
        "rng.multivariate_normal([0, 0], np.eye(2))",
        "rng.choice(TIMES)",
        "xp.random.RandomState(0).rand(3)",
    ],
)
def test_draws_of_float64_are_refused(single, call):
    with refused():
        evaluated(call, xg)


@pytest.mark.parametrize(
    ("call", "mean"),
    [
        ("rng.random(4000, 'float32')", 0.5),
        ("rng.standard_gamma(2.5, 4000, 'float32')", 2.5),
        ("rng.integers(0, 11, 4000)", 5),
        ("rng.permutation(11)", 5),
        ("rng.choice(3, 4000, p=[0.1, 0.1, 0.8])", 1.7),
        ("rng.poisson([3.5, 40.5], (2000, 2))", 22),
        ("rng.binomial(100, 0.3, 4000)", 30),
        ("rng.geometric(0.25, 4000)", 4),
        ("rng.negative_binomial(3, 0.5, 4000)", 3),
        ("rng.negative_binomial(3, x[2], 4000)", 3),
        ("rng.multinomial(10, [0.2, 0.3, 0.5], 4000)[:, 1]", 3),
    ],
)
def test_other_draws_need_no_setting(single, call, mean):
    drawn = evaluated(call, xg)
    assert drawn.dtype == evaluated(call, np).dtype
    assert drawn.get().mean() == pytest.approx(mean, rel=0.05)
