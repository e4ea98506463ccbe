"""A part of `flat` is read and written without a copy of the whole array."""

import numpy as np
import pytest
from support import assert_same

import xarrgpu as xg

pytestmark = pytest.mark.composed

VIEWS = ["x", "x.T", "x[::2, 1:]", "x[::-1, :, ::2]", "x[:, 1, 2]", "x[:0]"]
KEYS = [
    *[slice(*each) for each in [(3, 17), (None, None, -3), (5, 5), (-1, None), (2, 3, 10**30)]],
    [0, -1, 3],
    np.array([[1, 2], [-4, 0]]),
    ...,
]


def on_device(key):
    return xg.asarray(key) if isinstance(key, np.ndarray) else key


@pytest.mark.parametrize("text", VIEWS)
def test_parts_of_views(device, text):
    for key in KEYS[:5] if text == "x[:0]" else KEYS:
        host = np.arange(120, dtype="float32").reshape(4, 5, 6)
        x = xg.asarray(host)
        ours, theirs = eval(text, {"x": x}), eval(text, {"x": host})
        part, expected = ours.flat[on_device(key)], theirs.flat[key]
        for value in (-1, [7, 8]):
            ours.flat[on_device(key)] = theirs.flat[key] = value
            assert_same(x, host)
        assert_same(part, expected)


def test_an_array_can_be_its_own_source(device):
    host = np.arange(600).reshape(20, 30)
    x = xg.asarray(host)
    for _ in range(2):
        host.T.flat[5:65] = host[:2].copy()
        x.T.flat[5:65] = x[:2]
        assert_same(x, host)


def test_an_index_out_of_range_is_refused(device):
    x = xg.zeros((4, 5)).T
    with pytest.raises(IndexError, match="index 20 is out of bounds"):
        x.flat[[1, 20]] = 1
    with pytest.raises(IndexError, match="index -21 is out of bounds"):
        x.flat[xg.asarray([1, -21])].get()


def test_a_part_takes_memory_for_itself_alone(device):
    x = xg.ones((512, 512)).T
    xg.evaluate(x)
    with xg.Pool() as pool:
        parts = [x.flat[3:40], x.flat[xg.asarray([5, 90_000])], x.flat[[7, 9]]]
        x.flat[100:200:3] = 2
        x.flat[[7, 9]] = [3, 4]
        xg.evaluate(x, *parts)
        assert pool.stats().peak_in_use < x.nbytes / 20
