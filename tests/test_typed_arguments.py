"""The types of counts, bounds and outputs decide no more, and no less, than they do in NumPy."""

import numpy as np
import pytest
from support import assert_close, check, has

import xarrgpu as xg

pytestmark = pytest.mark.composed

COUNTED = {
    "triu": lambda xp, k: xp.triu(xp.ones((3, 4)), k),
    "tril": lambda xp, k: xp.tril(xp.ones((3, 4)), k),
    "tril_indices": lambda xp, k: xp.stack(xp.tril_indices(3, k)),
    "triu_indices": lambda xp, k: xp.stack(xp.triu_indices(k, 1, k)),
    "eye": lambda xp, k: xp.eye(k, k, k // 2),
    "hanning": lambda xp, k: xp.hanning(k),
    "kaiser": lambda xp, k: xp.kaiser(k, 2),
    "roll": lambda xp, k: xp.roll(xp.arange(300), k),
}


@pytest.mark.parametrize("name", COUNTED)
def test_a_count_does_not_wrap_in_its_type(device, name):
    for k in (np.uint8(0), np.uint8(2), np.uint8(255), np.int8(127), np.uint64(0), np.uint64(5)):
        assert_close(COUNTED[name](xg, k), COUNTED[name](np, int(k)), repr(k))


def test_a_shift_on_the_device_does_not_wrap(device):
    for shift in (np.int64(-(2**63)), np.uint64(2**64 - 1), np.int8(-128)):
        expected = np.roll(np.arange(301), int(shift) % 301)
        assert_close(xg.roll(xg.arange(301), xg.asarray(shift)), expected)


def test_arange_counts_in_the_type_of_a_narrow_float(device):
    check(lambda xp, x: xp.arange(0, x.max(), 0.1), np.float32([0.1, 0.3]))
    for bounds in [
        (0, 1, np.float32(0.01)),
        (np.float32(1), 2, 0.1),
        (np.int64(0), 1, np.float32(0.01)),
        (np.float16(0.1), 3, 0.1),
    ]:
        check(lambda xp, bounds=bounds: xp.arange(*bounds))


def test_a_histogram_s_range_does_not_wrap(device):
    x = np.int16([-30000, 0, 30000])
    check(lambda xp, x: xp.histogram(x, "sturges", (x.min(), x.max())), x)


def test_nan_is_the_greatest_edge(device):
    x, edges = np.array([-1, 0, 1.5, 3, 4, 7]), np.array([0, 2.5, 5, np.nan])
    check(lambda xp, x, edges: xp.histogram(x, edges)[0], x, edges)
    check(lambda xp, x: xp.histogram2d(x, x, [edges, edges])[0], x)
    for bins in ([np.nan, 1], [np.nan, np.nan, 2, 1], [1, 2, np.nan]):
        check(lambda xp, x, bins=bins: xp.digitize(x, bins), x)
        check(lambda xp, x, bins: xp.digitize(x, bins), x, np.array(bins))


@pytest.mark.parametrize(
    ("call", "values"),
    [
        (lambda xp, x, out: xp.ptp(x, 1, out), np.int16([[-30000, 30000]])),
        (lambda xp, x, out: xp.median(x, 1, out), np.float32([[3e38, 3e38]])),
        (lambda xp, x, out: xp.round(x, -1, out), np.int8([-127])),
        (lambda xp, x, out: xp.round(x, 2, out), np.float32([2.675])),
    ],
    ids=["ptp", "median", "round integers", "round floats"],
)
def test_a_wider_output_holds_what_the_input_s_type_cannot(device, call, values):
    if has(device, "float64"):
        check(call, values, np.zeros(1))
