"""xarray's objects around our arrays give what they give around NumPy's, and stay on the device."""

import copy
import functools
import operator

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from elsewhere import other_device
from support import assert_same, output_of, random

import xarrgpu as xg

SHAPE = (24, 4, 5)
COORDS = {
    "time": pd.date_range("2020-01-01", periods=24, freq="10D"),
    "y": [10.0, 20.0, 30.0, 40.0],
    "x": np.arange(5),
    "kind": ("x", list("ababc")),
}
# A flag, a count or one position. The smallest variable is twice this.
SCALAR_BYTES = 16


class Sample:
    """Variables whose data has been through `place`, and two that stay on the host."""

    def __init__(self, xp, place):
        def cube(data):
            return xr.DataArray(data, COORDS, ("time", "y", "x"), name="v")

        values = random(SHAPE, "float64")
        gaps = np.where(random(SHAPE, "float64", seed=1) > 1, np.nan, values + 1)
        self.xp = xp
        self.full, self.gaps = cube(place(values)), cube(place(gaps))
        self.single = cube(place(gaps.astype("float32")))
        self.counts = cube(place(random(SHAPE, "uint8").astype("int64") % 9))
        self.weights = xr.DataArray(place(np.array([0.2, 0.9, 0.0, 0.4])), {"y": COORDS["y"]}, "y")
        self.both = xr.Dataset({"full": self.full, "gaps": self.gaps, "weights": self.weights})
        self.host = cube(random(SHAPE, "float64", seed=2))
        self.host_weights = np.cos(np.deg2rad(self.host.y))
        # Without coordinates, which xarray would index on the host.
        self.bare = xr.DataArray(place(values), dims=self.full.dims)


def points(*positions):
    return xr.DataArray(list(positions), dims="point")


def assigned(target, key, value):
    target[key] = value
    return target


def anomaly(data):
    months = data.groupby("time.month")
    return months - months.mean()


ESSENTIAL = {
    "arithmetic": lambda s: 2 * s.full - s.gaps / (s.weights + 1),
    "mean": lambda s: s.gaps.mean("time"),
    "where": lambda s: s.gaps.where(s.full > 0, 0),
    "sel": lambda s: s.full.sel(y=[10, 30], time="2020-02"),
    "concat": lambda s: xr.concat([s.full, s.gaps], "run"),
}

DAILY = {
    "host operands": lambda s: s.host * s.full + s.host_weights - s.host.values,
    "bare operand": lambda s: (s.full.data + s.gaps, s.gaps + s.full.data, s.full.data < s.host),
    "integers": lambda s: (s.counts // 2 % 3, ~(s.counts > 4) & (s.full < 0)),
    "in place": lambda s: (operator.iadd(s.full, s.host), operator.imul(s.gaps.sum(), 2)),
    "NumPy's ufuncs": lambda s: (np.hypot(s.full, s.host), np.exp(s.both)),
    "dataset": lambda s: s.both - s.both.mean("y"),
    "min_count": lambda s: (s.gaps.sum("time", min_count=21), s.gaps.sum(min_count=1)),
    "count": lambda s: (s.gaps.count("x"), (s.full > 1).any("x"), s.gaps.notnull().all("y")),
    "float32": lambda s: (s.single.mean("x"), s.single.fillna(0), s.single.rolling(x=2).sum()),
    "quantile": lambda s: s.gaps.quantile([0.1, 0.9], "time"),
    "argmax": lambda s: (s.gaps.argmax("time"), *s.full.argmin(["x", "y"]).values()),
    "idxmax": lambda s: (s.gaps.idxmax("y"), s.counts.idxmin("x")),
    "cumsum": lambda s: (s.gaps.cumsum("time"), s.gaps.cumprod("x")),
    "where with NaN": lambda s: (s.counts.where(s.counts > 3), s.both.where(s.full > 0)),
    "where on coordinates": lambda s: s.full.where(s.full.x > 1, drop=True),
    "where of scalars": lambda s: (xr.where(s.full > 0, 1, 0), xr.where(s.host > 0, s.full, 0)),
    "fillna": lambda s: (s.gaps.fillna(0), s.gaps.fillna(s.host), s.gaps.combine_first(s.full)),
    "clip": lambda s: (s.full.clip(0, 1), s.full.clip(min=s.weights)),
    "groupby": lambda s: (s.gaps.groupby("time.season").mean(), s.both.groupby("y").max(...)),
    "groupby labels": lambda s: (s.gaps.groupby("kind").std(), s.gaps.groupby("kind").count()),
    "groupby arithmetic": lambda s: anomaly(s.gaps),
    "groupby map": lambda s: s.gaps.groupby("kind").map(lambda group: group - group.min()),
    "empty bins": lambda s: s.gaps.groupby_bins("y", [0, 5, 25, 50]).sum(),
    "first": lambda s: s.full.groupby("kind").first(skipna=False),
    "resample": lambda s: (s.gaps.resample(time="MS").mean(), s.full.resample(time="5D").ffill()),
    "rolling": lambda s: (s.gaps.rolling(time=3).mean(), s.counts.rolling(time=3, x=2).sum()),
    "rolling centred": lambda s: s.gaps.rolling(time=5, center=True, min_periods=2).std(),
    "rolling windows": lambda s: s.full.rolling(time=3).construct("window", stride=2),
    "coarsen": lambda s: s.gaps.coarsen(time=5, boundary="pad").mean(),
    "weighted": lambda s: (s.gaps.weighted(s.weights).mean("y"), s.gaps.weighted(s.weights).std()),
    "host weights": lambda s: s.gaps.weighted(s.host_weights).mean(("x", "y")),
    "sel nearest": lambda s: (s.full.sel(y=22, method="nearest"), s.full.sel(y=slice(15, 35))),
    "sel points": lambda s: s.full.sel(x=points(0, 3, 3), y=points(10, 40, 20)),
    "isel": lambda s: (s.full[::-1, 1], s.full[[0, 5], [1, 2], 0], s.full[1, 2, 3]),
    "isel at the maximum": lambda s: s.full.isel(s.full.argmax(...)),
    "isel by a bare scalar": lambda s: s.full[0, s.weights.data.argmax()],
    "isel by a bare mask": lambda s: s.bare.isel(y=s.weights.data > 0.3),
    "isel along an axis": lambda s: s.bare.isel(time=s.bare.argmax("time")),
    "sortby": lambda s: s.full.sortby("kind"),
    "reindex": lambda s: s.counts.reindex(x=[0, 1, 7], y=[10, 15]),
    "align": lambda s: xr.align(s.full[:5, :2], s.gaps[2:, 1:], join="outer"),
    "broadcast": lambda s: xr.broadcast(s.weights, s.full),
    "concat mixed": lambda s: xr.concat([s.host, s.counts, s.full], "x"),
    "concat outer": lambda s: xr.concat([s.full[:5], s.gaps[2:]], "run", join="outer"),
    "merge": lambda s: xr.merge([s.full[:5], s.full[3:]], join="outer", compat="no_conflicts"),
    "transpose": lambda s: s.full.transpose("x", ...).expand_dims(run=2),
    "shift": lambda s: (s.counts.shift(time=2), s.full.roll(x=2), s.full.diff("time", 2)),
    "calculus": lambda s: (s.full.differentiate("y"), s.full.integrate("y")),
    "pad": lambda s: (s.counts.pad(x=1), s.full.pad(x=(1, 2), mode="reflect")),
    "stack": lambda s: s.full.stack(cell=("y", "x")).isel(cell=[0, 3, 7]).unstack(),
    "dot": lambda s: (xr.dot(s.full, s.weights), xr.dot(s.full, s.counts, dim="time")),
    "corr": lambda s: xr.corr(s.single.astype(float), s.host, "time"),
    "apply_ufunc": lambda s: xr.apply_ufunc(
        np.linalg.norm, s.full, input_core_dims=[["x"]], kwargs={"axis": -1}
    ),
    "astype": lambda s: (s.full.astype("float32"), s.counts.astype(bool, copy=False)),
    "copies": lambda s: (copy.deepcopy(s.both), xr.full_like(s.full, 3, dtype=int)),
    "assign a slice": lambda s: assigned(s.full, {"y": 1}, s.host.isel(y=2, drop=True)),
    "assign an element": lambda s: assigned(s.full, (0, 1, 2), s.gaps.max()),
    "assign through an element": lambda s: (assigned(s.full[0, 1, 2], ..., 7), s.full),
    "assign by two lists": lambda s: assigned(s.full, {"x": [0, 2], "y": [1, 3]}, 0),
    "assign by a list and a position": lambda s: assigned(
        s.full, {"time": 1, "x": [0, 2, 3, 4]}, s.gaps.isel(time=1, x=[0, 2, 3, 4])
    ),
    "assign points": lambda s: assigned(s.full, {"x": points(0, 2), "y": points(1, 3)}, 0),
    "our ufuncs": lambda s: (s.xp.sin(s.both), s.xp.add(s.full.data, s.gaps)),
    "our ufuncs align": lambda s: s.xp.maximum(s.full[:9].T, s.gaps[3:]),
    "our reductions": lambda s: (s.xp.mean(s.gaps), s.xp.std(s.gaps.variable, axis=0)),
    "our other functions": lambda s: (s.xp.sort(s.full), s.xp.where(s.full > 0, s.gaps, 0)),
}


def parts(result):
    for each in result if isinstance(result, tuple) else (result,):
        yield from each.data_vars.values() if isinstance(each, xr.Dataset) else (each,)


def on(device):
    return Sample(xg, functools.partial(xg.asarray, device=device))


def check_on_device(device, compute):
    """Another device is current, which is where anything made without naming one would go."""
    expected, sample = compute(Sample(np, np.array)), on(device)
    with other_device(), xg.profile() as profile:
        got = compute(sample)
    for record in profile.records:
        assert record.device is device, record
        assert record.kind != "fallback", record
        assert record.kind != "download" or record.nbytes <= SCALAR_BYTES, record
    for ours, theirs in zip(parts(got), parts(expected), strict=True):
        if isinstance(theirs, np.ndarray):
            ours, theirs = xr.DataArray(ours), xr.DataArray(theirs)
        assert type(ours) is type(theirs)
        assert type(ours.data) is xg.ndarray
        assert (ours.data.device, ours.dtype) == (device, theirs.dtype)
        tolerance = 1e-5 if theirs.dtype == "float32" else 1e-11
        xr.testing.assert_allclose(ours.as_numpy(), theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.main_devices
@pytest.mark.parametrize("name", ESSENTIAL)
def test_essential_operations(device, name):
    check_on_device(device, ESSENTIAL[name])


@pytest.mark.composed
@pytest.mark.parametrize("name", DAILY)
def test_daily_operations(device, name):
    check_on_device(device, DAILY[name])


@pytest.mark.composed
@pytest.mark.parametrize("skipna", [True, False])
@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "min", "max", "median"])
def test_reductions(device, name, skipna):
    def compute(sample):
        reduce = getattr(sample.gaps, name)
        # Over two axes, every line of `gaps` has a NaN.
        widely = reduce if skipna else getattr(sample.full, name)
        return reduce("x", skipna=skipna), widely(["y", "time"], skipna=skipna)

    check_on_device(device, compute)


@pytest.mark.composed
def test_as_numpy_downloads_once(device):
    sample = on(device)
    with xg.profile() as profile:
        host = sample.full.as_numpy()
    assert type(host.data) is np.ndarray
    xr.testing.assert_identical(host, Sample(np, np.array).full)
    assert [each.nbytes for each in profile.records if each.kind == "download"] == [host.nbytes]


NOT_NUMBERS = {
    "strings": lambda s: xr.where(s.full > 0, "warm", "cold"),
    "dates": lambda s: s.full.time.where(s.full[:, 0, 0] > 0),
    "astype": lambda s: s.counts.astype(str),
    "missing booleans": lambda s: (s.full > 0).shift(x=1),
    "full_like": lambda s: xr.full_like(s.full, "none", dtype=object),
    "concat": lambda s: xr.concat([s.counts, s.host.astype(object)], "run"),
}


@pytest.mark.composed
@pytest.mark.parametrize("name", NOT_NUMBERS)
def test_results_that_are_not_numbers_come_from_the_host(device, name):
    sample = on(device)
    with pytest.warns(xg.HostFallbackWarning, match="no dates, strings or objects"):
        got = NOT_NUMBERS[name](sample)
    expected = NOT_NUMBERS[name](Sample(np, np.array))
    assert (type(got.data), got.dtype) == (np.ndarray, expected.dtype)
    xr.testing.assert_equal(got, expected)


@pytest.mark.composed
@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
def test_the_dates_of_maxima(device):
    # Whether xarray looks the positions up itself, or has us do it, depends on its release.
    got, expected = (each.gaps.idxmax("time") for each in (on(device), Sample(np, np.array)))
    assert (type(got.data), got.dtype) == (np.ndarray, expected.dtype)
    xr.testing.assert_equal(got, expected)


@pytest.mark.composed
def test_bad_indices_change_nothing(device):
    sample = on(device)
    with pytest.raises(IndexError, match="out of bounds"):
        sample.bare[{"x": [0, 5], "y": [1, 3]}] = 0
    with pytest.raises(IndexError, match="out of bounds"):
        sample.bare.isel(x=xg.asarray(5))
    with pytest.raises(IndexError, match="Boolean array size 4"):
        sample.bare.isel(x=sample.weights.data > 0)
    assert_same(sample.bare.data, random(SHAPE, "float64"))


@pytest.mark.main_devices
def test_asarray_takes_the_array_inside(device):
    sample = on(device)
    with other_device():
        assert xg.asarray(sample.full) is xg.asarray(sample.full.variable) is sample.full.data
        assert xg.asarray(sample.host).device is other_device()


@pytest.mark.composed
def test_summaries_download_only_what_they_show(device):
    ramp = xr.DataArray(xg.arange(60_000).reshape(3, 20_000).T, dims=("row", "column"))
    dataset = xr.Dataset({"ramp": ramp, "third": ramp[1, 0] / 3, "none": ("never", xg.ones(0))})
    with xg.profile() as profile:
        text, html, alone = repr(dataset), dataset._repr_html_(), repr(ramp)
    assert sum(each.nbytes for each in profile.records if each.kind == "download") < 2000
    lines = {line.split()[0]: line for line in text.splitlines()}
    assert f"[{device}] 0 20000 40000 1 20001 " in lines["ramp"]
    assert lines["ramp"].endswith(" ...")
    assert lines["third"].endswith(f"[{device}] 0.3333")
    assert lines["none"].endswith(f"[{device}]")
    assert max(map(len, lines.values())) <= xr.get_options()["display_width"]
    assert "59999" in html
    assert f"device='{device}'" in alone


class StandardOnly:
    """An array of some other library."""

    def __init__(self, values):
        self.values, self.shape, self.ndim = values, values.shape, values.ndim
        self.dtype = values.dtype

    def __array_namespace__(self, api_version=None):
        return np

    def __getitem__(self, key):
        return StandardOnly(self.values[key])


def test_other_libraries_arrays_are_left_to_xarray():
    data = xr.DataArray(StandardOnly(np.arange(6).reshape(2, 3)), dims=("y", "x"))
    assert data.isel(y=[1], x=[0, 2]).data.values.tolist() == [[3, 5]]
    with pytest.raises(TypeError, match="Vectorized indexing is not supported"):
        data.isel(y=points(0, 1), x=points(0, 2))


@pytest.mark.parametrize("imports", ["xarray, xarrgpu", "xarrgpu, xarray"])
def test_either_may_be_imported_first(imports):
    code = f"""
import {imports}
data = xarray.DataArray(xarrgpu.zeros((2, 2), int, device="cpu"))
data[[0, 1], [0, 1]] = 1
print(data.sum().item())
"""
    assert output_of(code, XARRGPU_DEVICE="cpu") == "4"
