"""What a script meets after `import xarrgpu as np`: imports, pandas, printing and scalars."""

import importlib
import pickle

import numpy as np
import pandas as pd
import pytest
from support import assert_same, output_of

import xarrgpu as xg

pytestmark = pytest.mark.only("cpu")


def test_every_way_to_import():
    script = """
from xarrgpu import *
from xarrgpu.exceptions import AxisError
from xarrgpu.linalg import norm
from xarrgpu.polynomial.legendre import legval
from xarrgpu.testing import *
from xarrgpu.typing import NDArray
import xarrgpu.ma

assert_raises(AxisError, sum, ones(2), 1)
print(norm(loadtxt(["3 4"])), legval(1, [1, 2]), poly1d([2, 1])(3), xarrgpu.ma is ma)
"""
    assert output_of(script, XARRGPU_DEVICE="cpu") == "5.0 3.0 7 True"
    for name in ("xarrgpu.nonsense", "xarrgpu._core", "xarrgpu.polynomial.nonsense"):
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module(name)


@pytest.mark.parametrize(
    "script",
    [
        lambda xp, s, df: xp.sqrt(s.sort_values()),
        lambda xp, s, df: xp.maximum(2, df, dtype=float),
        lambda xp, s, df: xp.cumsum(s),
        lambda xp, s, df: xp.mean(df, axis=0),
        lambda xp, s, df: pd.Series([xp.mean(s), xp.std(s), xp.argmax(s), xp.sum(s)]),
        lambda xp, s, df: (xp.ones(3).sum() - xp.sqrt(4) * df).mean(),
        lambda xp, s, df: s / xp.sqrt(4),
        lambda xp, s, df: xp.clip(s, xp.sqrt(4), None),
        lambda xp, s, df: df[~xp.isnan(df.a)],
    ],
)
def test_pandas_keeps_its_labels_and_skips_its_nans(device, script):
    series = pd.Series([4, np.nan, 1, 9], list("wxyz"))
    frame = pd.DataFrame({"a": series, "b": 2 * series})
    got, expected = script(xg, series, frame), script(np, series, frame)
    assert type(got) is type(expected)
    assert got.equals(expected)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_matrix_is_left_to_numpy_unless_it_is_converted(device):
    with pytest.warns(PendingDeprecationWarning):
        matrix = np.matrix([[1, 2], [3, 4]])
    assert (matrix * xg.ones((2, 1))).tolist() == [[3], [7]]
    assert type(xg.linalg.inv(matrix)) is np.matrix
    assert_same(xg.asarray(matrix), matrix.A)


def test_printing_uses_the_formatter(device):
    with xg.printoptions(formatter={"float": "{:.1f}".format}):
        assert str(xg.array([1.234])) == "[1.2]"


@pytest.mark.parametrize(
    "route",
    [xg.squeeze, xg.transpose, lambda s: s.reshape(()), lambda s: pickle.loads(pickle.dumps(s))],
)
def test_a_scalar_stays_one(device, route):
    scalar = alias = route(xg.arange(4).sum())
    alias += 1
    assert (hash(scalar), int(alias)) == (6, 7)


def test_a_class_may_convert_itself_with_the_swapped_import(device):
    class Grid:
        def __array__(self, dtype=None, copy=None):
            return xg.arange(3.0)

    assert_same(xg.asarray(Grid()), np.arange(3.0))


def test_a_host_array_can_be_written_to(device):
    host = np.zeros((2, 2))
    xg.fill_diagonal(host, 1)
    with pytest.warns(xg.HostFallbackWarning):
        xg.put(host, xg.asarray([1]), 5)
    assert host.tolist() == [[1, 5], [0, 1]]


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.rand(),
        lambda random: random.normal(1, 2),
        lambda random: random.randint(3),
        lambda random: random.choice(3),
        lambda random: random.choice(["a", "b"]),
        lambda random: random.permutation(["a", "b"]),
        lambda random: random.default_rng().random(),
        lambda random: random.default_rng().poisson(3),
    ],
)
def test_single_draws_and_strings_have_numpy_s_types(device, draw):
    assert type(draw(xg.random)) is type(draw(np.random))
