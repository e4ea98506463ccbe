"""What no device can hold stays NumPy's own, and the rest of NumPy's surface acts as NumPy's."""

import collections.abc
import copy
import importlib
import io
import json
import numbers
import pickle
import statistics
from fractions import Fraction

import numpy as np
import pytest

import xarrgpu as xg
from xarrgpu._dtypes import is_supported

pytestmark = [pytest.mark.composed, pytest.mark.known]

NAMES = """
x = xp.asarray([1.0, 2.0, 4.0], "float32"); i = xp.asarray([2, 0, 1]); square = x[:, None] * x
words = xp.array(["b", "c", "a"]); days = xp.array(["2020-01-03", "2020-01-01", "NaT"], "M8[D]")
records = xp.array([(2, 0.5), (1, 1.5), (3, 0)], [("n", "i4"), ("v", "f4")])
objects = xp.array([Fraction(1, 2), 2**70, 3]); wide = xp.array([1, 2, 3], xp.longdouble)
masked = xp.ma.masked_greater(x, 3); matrix = xp.asmatrix(np.ones((3, 3), "float32"))
"""
LINES = """
words, days, records, objects, wide, masked, matrix
xp.sort(["b.tif", "a.tif"]), xp.argsort(words), words[i], words[x > 1], words[x.argmax()]
xp.where(x > 1, "high", "low"), xp.select([x > 3, x > 1], ["a", "b"], "c"), xp.take(words, i)
xp.unique(["b", "a", "b"], return_inverse=True, return_counts=True), xp.isin(words, ["a"])
xp.concatenate([words, i]), xp.column_stack([words, x]), xp.append(words, "d"), xp.tile(words, 2)
x.astype(str), i.astype("S3"), x.astype(object), i.astype("m8[s]"), x.sum().astype(str)
xp.array([x.sum(), "a"]), xp.array([x, x[:2]], object)[1], xp.array([1, None]), xp.array("a")
xp.zeros(2, "U3"), xp.full(2, "a"), xp.full((1, 2), None), xp.empty(2, object), xp.ones(2, "g")
xp.zeros_like(words), xp.full_like(x, "a", str), xp.fromiter("ab", "U1"), xp.eye(2, dtype=object)
xp.add(words, "!"), xp.equal(words, "a"), xp.char.upper(words), xp.strings.str_len(words)
xp.char.mod("%d", i), xp.array(["1.5", "2"]).astype("float32"), xp.array(["1", "2"], int)
xp.diff(days), days + i, i + days, days[0] + i * xp.timedelta64(2, "D"), xp.isnat(days)
xp.arange("2020-01", "2020-03", dtype="M8[M]"), xp.arange(days[1], days[0]), xp.min(days[:2])
xp.arange(days[1], days[0], xp.timedelta64(12, "h")), xp.arange(3, dtype="m8[s]")
xp.searchsorted(xp.sort(days), days[0]), xp.maximum(days, days[0]), i.view("M8[s]")
xp.sort(records, order="n"), records["v"] * x, records[i], xp.rec.fromarrays([i, x]).f1
x.view("V4"), x.view([("a", "f4")])["a"], xp.zeros(2, records.dtype), xp.lexsort((words, i))
objects * i, i * objects, xp.sum(objects), xp.dot(objects, i), xp.multiply.outer(objects, i)
xp.add.reduce(objects), xp.cumsum(objects), i.sum(dtype=object), i.prod(dtype=object), i + [2**70]
xp.linspace(0, Fraction(1, 2), 3), xp.arange(0, 1, Fraction(1, 2)), xp.vectorize(str)(i)
wide * x, x + wide[0], xp.sqrt(wide), xp.sqrt(wide[1]), x.mean(dtype="g"), xp.add(x, x, dtype="g")
x + masked, masked + x, x > masked, xp.sqrt(masked), xp.mean(masked), xp.asarray(masked)
xp.asanyarray(masked), xp.ma.array(x, mask=x > 1).sum(), x.clip(masked, 9), xp.where(masked, x, 0)
(m := xp.ma.masked_array(x, mask=x > 3)).__setitem__(0, xp.ma.masked), m
square * matrix, square @ matrix, matrix * square, xp.dot(matrix, x), xp.asanyarray(matrix)
x[i > xp.ma.array([0, 0, 0])], square.view(xp.matrix) * 2, xp.linalg.inv(matrix + xp.eye(3) > 1.5)
x.__iadd__(masked), x.__imul__(wide), x.__isub__(wide[0]), x
square.__setitem__(0, masked), square.__setitem__(1, matrix[0]), x.__setitem__(i, wide), square, x
xp.ndarray((2,), "uint8", buffer=bytearray(b"ab")), xp.ndarray(2, "U1").shape, xp.ndarray(3).shape
xp.frombuffer(i, "int64"), xp.frombuffer(x, "uint8", 4, 4), xp.frombuffer(b"ab", "S1")
xp.loadtxt(io.StringIO("a 1"), str), xp.genfromtxt(io.StringIO("n v\\n1 2"), names=True)
xp.sort(xp.random.permutation(words)), xp.random.choice(["a"], 2), xp.random.choice([None])
xp.random.default_rng(0).choice(days[:1], 2), xp.random.shuffle(words), xp.sort(words)
"""


def outline(result):
    """Tell apart all that a program could, except for where numbers are."""
    if isinstance(result, (tuple, list)):
        return [outline(each) for each in result]
    if isinstance(result, xg.ndarray):
        result = result.get()[()] if xg.isscalar(result) else result.get()
    if isinstance(result, (np.ndarray, np.generic)):
        return type(result), result.dtype, repr(result)
    return result


def outcome(line, xp):
    names = {"xp": xp, "np": np, "io": io, "Fraction": Fraction}
    exec(NAMES, names)
    return outline(eval(line, names))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.filterwarnings("ignore:(vectorize|.*outer).* runs on the host")
@pytest.mark.parametrize("line", LINES.strip().splitlines())
def test_numpys_results_without_a_warning(device, line):
    assert outcome(line, xg) == outcome(line, np)


def test_numbers_that_come_of_host_data_are_on_the_device(device):
    names, codes = xg.unique(["b", "a", "b"], return_inverse=True)
    assert not is_supported(names.dtype)
    assert codes.device is device


def test_a_named_device_is_never_ignored(device):
    for call in (xg.asarray, xg.array):
        with pytest.raises(TypeError, match=f"cannot put its result on {device}: dtype <U1"):
            call(["a"], device=device)


def test_bulk_work_for_host_data_is_announced(device):
    with pytest.warns(xg.HostFallbackWarning, match="astype runs on the host.*dtype object"):
        xg.zeros(1 << 16, "float32").astype(object)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "view", [lambda x: x.view("m8[s]"), xg.ma.array, np.ma.MaskedArray, xg.asmatrix]
)
def test_a_view_on_the_host_takes_writes_only_once_its_source_is_gone(device, view):
    x = xg.zeros((2, 2), "int64")
    row, host = x[0], view(x)
    del x
    with pytest.raises(ValueError, match="read-only"):
        host[0, 0] = 1
    del row
    host[0, 0] = 1
    assert host.astype(int).tolist() == [[1, 0], [0, 0]]


def test_a_subclass_is_one_of_numpys_array(device):
    class Labelled(xg.ndarray):
        def __new__(cls, values, label):
            made = xg.asarray(values).view(cls)
            made.label = label
            return made

        def __array_finalize__(self, source):
            self.label = getattr(source, "label", None)

    a = Labelled([1, 0], "m")
    a[1] = 4
    for result in (a[:], xg.sqrt(a) ** 2, xg.ones(2, int) * a, xg.sort(a)):
        assert (type(result), result.label, result.tolist()) == (Labelled, "m", [1, 4])


def test_an_array_on_a_buffer_shares_its_writes(device):
    memory, x = bytearray(4), xg.zeros(4, "int32")
    xg.ndarray(2, "uint8", memory, 1)[:] = 7
    xg.ndarray(2, "int32", x, 4, (8,))[:] = 5
    xg.frombuffer(x, "int32", 1)[:] = 3
    assert (list(memory), x.tolist()) == ([0, 7, 7, 0], [3, 5, 0, 5])


@pytest.mark.parametrize("name", ["typing", "dtypes", "exceptions", "ma", "polynomial", "rec"])
def test_submodules_give_numpys_types_and_constants(name):
    ours, theirs = (importlib.import_module(f"{top}.{name}") for top in ("xarrgpu", "numpy"))
    same = [each for each in theirs.__all__ if getattr(ours, each) is getattr(theirs, each)]
    constants = [
        each for each, value in vars(theirs).items() if isinstance(value, (type, int, str))
    ]
    assert same
    assert set(theirs.__all__) & set(constants) <= set(same)
    assert name != "typing" or same == [*theirs.__all__]


def test_functions_bind_as_numpys_do(device):
    for name in ("array", "asarray", "zeros", "empty", "arange", "fromiter", "ones", "sum", "add"):
        ours, theirs = (type("A", (), {"f": getattr(xp, name)})().f for xp in (xg, np))
        assert (ours is getattr(xg, name)) == (theirs is getattr(np, name)), name
    assert pickle.loads(pickle.dumps(xg.zeros)) is copy.deepcopy(xg.zeros) is xg.zeros


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "complex64"])
def test_scalar_results_count_as_numbers(device, dtype):
    kinds = numbers.Number, numbers.Complex, numbers.Real, numbers.Rational, numbers.Integral
    ours, theirs = xg.ones(2, dtype), np.ones(2, dtype)
    for part in (lambda a: a.max(), lambda a: a[0], lambda a: a, lambda a: a[0, ...]):
        got, expected = ([isinstance(part(a), k) for k in kinds] for a in (ours, theirs))
        assert got == expected
        assert np.isscalar(part(ours)) == isinstance(part(theirs), numbers.Number)
    assert isinstance(ours, collections.abc.Sized)
    assert ours.__class__ is xg.ndarray


def test_pythons_own_modules_take_scalar_results(device):
    if not device.limits.float64:
        pytest.skip("only float64 is one of Python's floats")
    x = xg.arange(4)
    assert Fraction(x.sum(), 4) == Fraction(1, 2) + x[1] == 1.5
    assert statistics.fmean([x.sum(), x.mean()]) == 3.75
    assert json.dumps([x.mean()]) == json.dumps([x.mean()], indent=0).replace("\n", "") == "[1.5]"
    with pytest.raises(TypeError, match="not JSON serializable"):
        json.dumps(x)


def test_errors_from_c_name_xarrgpu(device):
    x = xg.ones(9)
    for array in (x, x[x > 0], xg.asarray(np.ones(2, np.dtype("i4").newbyteorder()))):
        with pytest.raises(TypeError, match=r"xarrgpu\.ndarray"):
            np.ndarray.sum(array)
        assert type(array).__name__ == "ndarray"


def test_get_array_module(device):
    assert xg.get_array_module(1, np.ones(2), xg.ones(2)) is xg
    assert xg.get_array_module(1, np.ones(2)) is xg.get_array_module() is np


@pytest.mark.parametrize(
    ("name", "ours"),
    [("cuda", "Device"), ("ElementwiseKernel", "elementwise"), ("RawKernel", "Module")],
)
def test_cupys_names_point_to_ours(name, ours):
    with pytest.raises(AttributeError, match=rf"CuPy's: .*xarrgpu\.{ours}"):
        getattr(xg, name)
    for statement in (f"from xarrgpu import {name}", f"import xarrgpu.{name}.runtime"):
        with pytest.raises(ImportError, match=rf"CuPy's: .*xarrgpu\.{ours}"):
            exec(statement)
