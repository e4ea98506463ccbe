"""Host data, however people hold it."""

import array
import tempfile

import numpy as np
import pandas as pd
import pytest
import variants
from support import assert_same, launches, random

import xarrgpu as xg

pytestmark = pytest.mark.composed

HOST = random((3, 4))


class Convertible:
    def __array__(self, dtype=None, copy=None):
        return HOST


def unaligned():
    return np.frombuffer(b"\0" + HOST.tobytes(), "float32", offset=1)


def field():
    records = np.zeros(HOST.shape, [("tag", "u1"), ("value", "f4")])
    records["value"] = HOST
    return records["value"]


def mapped():
    with tempfile.TemporaryFile() as file:
        HOST.tofile(file)
        return np.memmap(file, "float32", "r", shape=HOST.shape)


SOURCES = {
    "fortran": lambda: np.asfortranarray(HOST),
    "reversed": lambda: HOST[::-1, ::-2],
    "broadcast": lambda: np.broadcast_to(HOST[:, None], (3, 2, 4)),
    "big-endian": lambda: HOST.astype(">f4").T,
    "big-endian 0-d": lambda: np.array(1.5, ">f4"),
    "unaligned": unaligned,
    "field": field,
    "mapped": mapped,
    "bytearray": lambda: bytearray(b"abc"),
    "memoryview": lambda: memoryview(HOST[:, ::2]),
    "array": lambda: array.array("f", [1, 2]),
    "range": lambda: range(3, 9, 2),
    "series": lambda: pd.Series(HOST[0]),
    "frame": lambda: pd.DataFrame(HOST),
    "index": lambda: pd.RangeIndex(4),
    "nullable": lambda: pd.Series([1, 2], dtype="Int64"),
    "rows": lambda: [HOST[0], HOST[1, ::-1]],
    "convertible": Convertible,
}


@pytest.mark.parametrize("name", SOURCES)
def test_as_input_operand_and_assigned_value(device, name):
    data = SOURCES[name]()
    expected = np.array(data)
    x = xg.asarray(data)
    assert_same(x, expected)
    for total in (xg.add(x, data), np.add(x, data), x + data):
        assert_same(total, expected + expected)
    target = xg.zeros_like(x)
    target[...] = data
    assert_same(target, expected)
    same = target
    same += data
    assert_same(target, np.asarray(expected + expected, expected.dtype))


def test_lists_of_device_arrays_are_assembled_on_their_device(device, monkeypatch):
    x = xg.asarray(HOST)
    monkeypatch.setattr(xg.ndarray, "__array__", None)
    with variants.device("cpu-numba"):
        results = xg.negative([x[0], HOST[1]]), xg.ravel(([x[0, 0]], [HOST[0, 1]]))
    assert [each.device for each in results] == [device] * 2
    assert_same(results[0], -HOST[:2])
    assert_same(results[1], HOST[0, :2])


MASKED = np.ma.masked_less([1.0, 2.0], 2)
REFUSED = [
    (["a", "b"], "keep strings"),
    (np.array(["a", "b"]), "keep strings"),
    (b"ab", "frombuffer"),
    ([{}, {}], "Python objects"),
    (np.zeros(2, [("a", "f4"), ("b", "f4")]), "each field"),
    (MASKED, "filled"),
]


@pytest.mark.only("cpu")
@pytest.mark.parametrize(("data", "advice"), REFUSED)
def test_what_is_not_numbers_gets_advice_where_a_device_is_named(device, data, advice):
    before = launches(device)
    with pytest.raises(TypeError, match=advice):
        xg.asarray(data, device=device)
    assert type(xg.asarray(data)) is np.ndarray
    assert launches(device) == before


@pytest.mark.only("cpu")
def test_dates_get_advice_and_what_numpy_converts_is_converted(device):
    for data in (np.array(["2020-01-01"], "M8[D]"), pd.to_timedelta([1], "s")):
        with pytest.raises(TypeError, match=r"astype\('int64'\)"):
            xg.asarray(data, device=device)
    for data in (["1.5", "2"], np.array(["1.5", "2"]), np.array([1.5, 2], object)):
        assert_same(xg.asarray(data, float), [1.5, 2.0])


@pytest.mark.only("cpu")
def test_more_than_32_axes_are_refused(device):
    x = xg.ones((1,) * 32)
    assert_same(x + x, np.full(x.shape, 2.0))
    for use in (
        lambda: xg.asarray(np.ones((1,) * 33)),
        lambda: x + np.ones((1,) * 33),
        lambda: x[None],
        lambda: x.reshape((1,) * 33),
        lambda: xg.stack([x, x]),
    ):
        with pytest.raises(ValueError, match="at most 32 dimensions"):
            use()
