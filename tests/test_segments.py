"""Many values are placed in an evenly spaced table by arithmetic, with the results of a search."""

import numpy as np
import pytest
from support import assert_same

import xarrgpu as xg
from xarrgpu._functions import segments

pytestmark = pytest.mark.composed

TABLES = {
    "even": np.linspace(-1, 2, 31),
    "jittered": np.linspace(-1, 2, 31) + np.random.default_rng(0).uniform(-0.02, 0.02, 31),
    "uneven": np.linspace(0, 1.4, 31) ** 2,
    "repeated": np.repeat(np.linspace(-1, 2, 16), 2)[1:],
    "endless": np.append(np.linspace(-1, 2, 30), np.inf),
}


@pytest.fixture(autouse=True)
def _look_at_every_table(monkeypatch):
    monkeypatch.setattr(segments, "_FEWEST_VALUES", 0)
    monkeypatch.setattr(segments, "_VALUES_TO_AN_ENTRY", 0)


def points_around(table):
    near = [np.nextafter(table, table.dtype.type(side)) for side in (-np.inf, np.inf)]
    others = [np.linspace(-2, 3, 500), [np.nan, np.inf, -np.inf]]
    return np.concatenate([table, *near, *others], dtype=table.dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", TABLES)
def test_values_at_and_beside_the_entries(device, name, dtype):
    table = TABLES[name].astype(dtype)
    points, heights = points_around(table), np.cos(np.arange(31.0))
    x = xg.asarray(points)
    for given in (table, xg.asarray(table)):
        assert_same(xg.histogram(x, given)[0], np.histogram(points, table)[0])
        expected = np.interp(points, table, heights, -5, 5)
        np.testing.assert_allclose(
            xg.interp(x, given, heights, -5, 5).get(), expected, 1e-12, 1e-15
        )


def test_an_even_table_takes_one_kernel_until_it_is_written_to(device):
    table, heights = TABLES["even"].copy(), np.arange(31.0) ** 2
    points = points_around(table)
    x, knots, levels = map(xg.asarray, (points, table, heights))
    xg.evaluate(xg.interp(x, knots, levels))
    with xg.testing.assert_work(kernels=1, downloads=0):
        xg.evaluate(xg.interp(x, knots, levels))
    knots[-1] = table[-1] = 50
    np.testing.assert_allclose(xg.interp(x, knots, levels).get(), np.interp(points, table, heights))


def test_falling_tables_are_not_taken_for_even_ones(device):
    table = TABLES["even"][::-1].copy()
    x = xg.asarray(points := points_around(table)[:-3])
    with pytest.raises(ValueError, match="monotonically"):
        xg.histogram(x, xg.asarray(table))
    with pytest.warns(xg.HostFallbackWarning):
        assert_same(xg.interp(x, xg.asarray(table), table), np.interp(points, table, table))
