"""copy_if, copy_if_into and boolean indexing."""

import numpy as np
import pytest
from holding import held
from support import assert_same, check, has, random

import xarrgpu as xg

MiB = 1 << 20


@pytest.mark.parametrize("size", [0, 1, 7, 8192, 8193, 131_073, 2_400_001])
def test_any_size_and_share_kept(device, size):
    host = random(size)
    x = xg.asarray(host)
    for threshold in (-10, 0, 3, 10):
        assert_same(x.copy_if(lambda v, t=threshold: v > t), host[host > threshold])
        assert_same(x[1:][x[1:] > threshold], host[1:][host[1:] > threshold])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "int64", "complex128"])
def test_stored_masks_and_every_width(device, dtype):
    host = random(150_001, dtype if has(device, dtype) else "complex64")
    mask = random(host.size, "bool", seed=1)
    assert_same(xg.copy_if(xg.asarray(host), mask), host[mask])


def test_views_and_expressions(device):
    check(lambda xp, m: (m.T[m.T > 0], (m * 2)[::-2][m[::-2] < m[0]]), random((403, 501)))


@pytest.mark.main_devices
def test_masks_over_leading_axes(device):
    def select(xp, a):
        return (
            a[a[:, 0, 0] > 0],
            a[a[..., 1] > 9],
            a[True],
            a[0, 0, 0, ...][False],
            a[..., :0][a[..., 0] > 0],
        )

    check(select, random((5, 4, 3)))


@pytest.mark.main_devices
def test_a_predicate_may_return_numbers(device):
    assert xg.arange(7).copy_if(lambda v: v % 3).tolist() == [1, 2, 4, 5]


@pytest.mark.parametrize("size", [50, 700_001])
def test_copy_if_into_never_overruns(device, size):
    host = random(size)
    x, kept = xg.asarray(host), host[host > 0]
    for room in (0, 1, kept.size // 2, kept.size, kept.size + 3):
        for step in (1, -2):
            expected = np.full(2 * room + 4, -1, "float32")
            whole = xg.asarray(expected)
            count = x.copy_if_into(whole[2:-2][::step][:room], lambda v: v > 0)
            expected[2:-2][::step][: min(room, kept.size)] = kept[:room]
            assert_same(count, np.int64(kept.size))
            assert_same(whole, expected)


@pytest.mark.main_devices
def test_copy_if_into_its_own_source(device):
    host = random(700_001)
    x, kept = xg.asarray(host), host[host > 0]
    count = int(x.copy_if_into(x[::-1], lambda v: v > 0))
    host[::-1][:count] = kept
    assert_same(x, host)


@pytest.mark.main_devices
def test_copy_if_into_does_not_wait(device):
    x, out, stream = xg.arange(1000), xg.zeros(10, "float32"), xg.Stream()
    xg.copy_if_into(x, out, lambda v: v > 500, stream=stream)
    stream.synchronize()
    with held(stream):
        count = xg.copy_if_into(x, out, lambda v: v > 996, stream=stream)
        assert not stream.is_done()
    assert (int(count), count.stream, out[:4].tolist()) == (3, stream, [997, 998, 999, 504])


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_memory(device, dtype):
    x = xg.asarray((np.arange(4 * MiB) % 250).astype(dtype))
    for below in (125, 65, 60, 2, 1):
        with xg.Pool() as pool:
            kept = x.copy_if(lambda v, n=below: v < n)
            assert pool.stats().in_use <= 4 * kept.nbytes
            assert pool.stats().peak_in_use < 1.01 * x.nbytes
            assert kept.base is None


@pytest.mark.main_devices
def test_a_sparse_mask_needs_no_array_of_flags_or_places(device):
    host = np.arange(4 * MiB, dtype="int32")
    x = xg.asarray(host)
    # Without a limit the output gets room for every element. All else is scratch.
    for limit, room in ((None, x.nbytes), (x.size // 16, 0)):
        with xg.Pool(limit=limit) as pool:
            kept = x[x % 25_000 < 3]
            assert pool.stats().peak_in_use - room < x.size // 16
            assert pool.stats().in_use <= 4 * kept.nbytes
        assert_same(kept, host[host % 25_000 < 3])


def test_it_counts_first_when_memory_is_short(device):
    host = random(MiB)
    x = xg.asarray(host)
    for limit in (x.nbytes // 4, x.nbytes + 65536):
        with xg.Pool(limit=limit):
            assert_same(x.copy_if(lambda v: v > 1), host[host > 1])
    with xg.Pool(limit=x.nbytes // 4), pytest.raises(xg.OutOfMemoryError):
        x.copy_if(lambda v: v > 0)


@pytest.mark.only("cpu")
def test_errors(device):
    x, out = xg.arange(4.0), xg.zeros(4)
    for kind, message, call in [
        (IndexError, r"\(3,\).*\(4,\)", lambda: x.copy_if([True, False, True])),
        (IndexError, r"\(\).*\(4,\)", lambda: x.copy_if_into(out, lambda v: True)),
        (TypeError, "int64", lambda: x.copy_if([1, 0, 1, 0])),
        (TypeError, "None", lambda: x.copy_if(lambda v: None)),
        (ValueError, r"\(2, 2\)", lambda: x.copy_if_into(out.reshape(2, 2), x > 0)),
        (TypeError, "float64 to int64", lambda: x.copy_if_into(xg.arange(4), x > 0)),
        (TypeError, "ndarray", lambda: x.copy_if_into(np.zeros(4), x > 0)),
        (ValueError, "read-only", lambda: x.copy_if_into(xg.broadcast_to(out, 4), x > 0)),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert_same(out, np.zeros(4))
