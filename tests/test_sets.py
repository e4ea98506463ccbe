import itertools

import numpy as np
import pytest
from support import DTYPES, assert_same, check, check_error, random, special_values

import xarrgpu as xg

pytestmark = pytest.mark.composed

VALUES = np.array([[2, np.nan, 0, 2], [np.nan, -1, 0, 2]], "float32")


def labels(shape, count=4, seed=0):
    return random(shape, "int32", seed) % count


@pytest.mark.parametrize("equal_nan", [True, False])
def test_unique_with_every_choice_of_results(device, equal_nan):
    for wanted in itertools.product([False, True], repeat=3):
        check(lambda xp, x: xp.unique(x, *wanted, equal_nan=equal_nan), VALUES)  # noqa: B023


@pytest.mark.parametrize("shape", [(), (0,), (0, 2), (1,), (30_000,)])
def test_unique_of_any_size(device, shape):
    check(lambda xp, x: xp.unique(x, True, True, True), np.asarray(labels(shape, 700)))


@pytest.mark.only("cpu")
@pytest.mark.parametrize("dtype", DTYPES)
def test_unique_of_each_type(device, dtype):
    check(lambda xp, x: xp.unique(x, True, True, True), np.tile(special_values(dtype), 3))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((60, 1), 0), ((60, 5), 0), ((2, 40, 2), 1), ((3, 40), -1), ((0, 3), 0), ((3, 0), 0)],
)
def test_unique_slices(device, shape, axis):
    check(lambda xp, x: xp.unique(x, True, True, True, axis), labels(shape, 2))


def test_slices_with_nans_all_differ(device):
    check(lambda xp, x: xp.unique(x, True, True, True, 0), VALUES[[0, 1, 0]])


def test_the_standards_unique_functions(device):
    array = xg.asarray(VALUES)
    expected = np.unique_all(VALUES)
    for got in (xg.unique_all(array), xg.unique_counts(array), xg.unique_inverse(array)):
        for field in got._fields:
            assert_same(getattr(got, field), getattr(expected, field))
    assert xg.unique_all(array)._fields == expected._fields
    assert_same(xg.unique_values(array), expected.values)


@pytest.mark.parametrize("invert", [False, True])
def test_isin(device, invert):
    def tests(xp, x):
        pairs = [(x, x[:1]), (x.T, [2, 9]), (x, 2), (2, x), (x, []), (x[:0], x)]
        return [xp.isin(*pair, invert=invert) for pair in pairs]

    check(tests, VALUES)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("dtype", DTYPES)
def test_isin_compares_as_equality_does(device, dtype):
    values = special_values(dtype)
    for members in (special_values(other)[1:] for other in DTYPES):
        assert_same(xg.isin(values, members), (values[:, None] == members).any(1))


@pytest.mark.parametrize("name", ["intersect1d", "union1d", "setdiff1d", "setxor1d"])
def test_set_operations(device, name):
    def results(xp, a, b, c):
        pairs = [(a, b), (a, b[:0]), (a[:0], b[:0]), (c, c[0]), (a, [3, 50])]
        return [getattr(xp, name)(*pair) for pair in pairs]

    check(results, labels((4, 5), 30), labels(20, 30, seed=1), VALUES)


def test_set_operations_on_distinct_elements(device):
    def results(xp, a, b):
        return (
            *xp.intersect1d(a, b, True, True),
            *xp.intersect1d(a // 2, b // 2, return_indices=True),
            xp.intersect1d(a, b, True),
            xp.setdiff1d(a, b, True),
            xp.setxor1d(a, b, True),
        )

    check(results, np.array([9, 1, 4, 7, 8], "int32"), np.array([7, 2, 9, 3], "int32"))


@pytest.mark.only("cpu")
def test_integers_that_promote_to_one_float_are_no_intersection(device):
    large = xg.asarray([2**62, 2**62 + 1])
    assert [len(each) for each in xg.intersect1d([0.5], large, return_indices=True)] == [0, 0, 0]


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.unique(x, axis=2),
        lambda xp, x: xp.isin(x, x, kind="hash"),
        lambda xp, x: xp.isin(x, x, kind="table"),
    ],
)
def test_bad_arguments(device, call):
    check_error(call, VALUES)
