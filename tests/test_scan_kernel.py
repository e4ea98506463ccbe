"""`ScanKernel`, and the functions that are built on it."""

import functools
import itertools
import operator

import numpy as np
import pytest
from folding import SIZES, START, affine, affine_maps, assert_all_same, on_device, scanned
from holding import held
from support import assert_same, is_pending, launches, random

import xarrgpu as xg


def keep(index, size, item, previous, x, out, count):
    if item != previous:
        out[previous] = x
    if index == size - 1:
        count[0] = item


positives = xg.ScanKernel(lambda x: x > 0, operator.add, np.int32(0), keep)


def check_positives(x, out):
    host, expected, count = xg.asnumpy(x), out.get(), xg.zeros(1, "int32")
    kept = host[host > 0]
    expected[: kept.size] = kept
    positives(x, out, count)
    assert_same(out, expected)
    assert_same(count, np.int32([kept.size]))


@pytest.mark.only("cpu", "opencl", "opencl-gpu-shaped", "cuda")
def test_copy_if_and_its_bounds(device):
    x = xg.asarray(random(SIZES[-1]))
    for size in SIZES:
        check_positives(x[:size], xg.zeros(size, "float32"))
    whole, count = xg.zeros(300, "float32"), xg.zeros(1, "int32")
    line = keep.__code__.co_firstlineno + 2
    for room in (100, 0):
        whole.fill(0)
        positives(x[:9000], whole[100 : 100 + room], count)
        with pytest.raises(IndexError, match=rf"out with size {room}.*kernel.py\", line {line}"):
            xg.synchronize()
        assert_same(np.flatnonzero(whole.get()), np.arange(100, 100 + room))


@pytest.mark.composed
def test_pending_and_host_arguments(device):
    host = random(3000)
    out = xg.ones(3000, "float32") * 2
    reader = out + 1
    assert is_pending(out)
    check_positives(host, out)
    assert_same(reader, np.full(3000, 3, "float32"))

    count, before = xg.asarray(np.int32([0])), launches(device)
    positives(xg.asarray(host), out, count)
    between = launches(device)
    positives(host, count=count, out=out)
    assert launches(device) - between == between - before, "a host array is uploaded once"


@pytest.mark.costly
@pytest.mark.composed
def test_layouts_and_fusion(device):
    x, out = xg.asarray(random((30, 41, 5))), xg.zeros(20_000, "float32")
    check_positives(x, out)
    check_positives(x.transpose(2, 0, 1)[:, ::-2], out[::-3])
    count = xg.asarray(np.int32([0]))
    with xg.profile() as profile:
        positives(x * 2 - 1, out, count)
    names = [record.name for record in profile.records if record.kind != "compile"]
    assert [name.split()[0] for name in names if "multiply" in name] == ["scan(add)"]
    assert int(count[0]) == (x.get() * 2 - 1 > 0).sum()


@pytest.mark.costly
@pytest.mark.parametrize("sharing", ["same", "view", "exported"])
def test_compaction_in_place(device, sharing):
    x = xg.asarray(random(1_200_000))
    out = {"same": lambda: x, "view": lambda: x[::-1], "exported": lambda: xg.asarray(x.native())}
    check_positives(x, out[sharing]())


@pytest.mark.only("cpu")
def test_two_imports_of_the_same_memory(device):
    host = random(1_200_000)
    kept = host[host > 0]
    x, out = xg.from_dlpack(host), xg.from_dlpack(host[500_000:])
    positives(x, out, xg.zeros(1, "int32"))
    assert_same(host[500_000:][: kept.size], kept)


@pytest.mark.composed
def test_streams_and_capture(device):
    host, stream = random(3000), xg.Stream()
    x, out, count = xg.asarray(host), xg.zeros(3000, "float32"), xg.zeros(1, "int32")
    replay = xg.capture(positives, x, out, count)
    with held(stream):
        positives(x, out, count, stream=stream)
        x.fill(1)
        copy = out.copy()
        xg.evaluate(copy)
    assert_same(copy[: int(count[0])], host[host > 0])
    replay(xg.asarray(-host), out, count)
    assert_same(out[: int(count[0])], -host[host < 0])

    replay = xg.capture(positives, -x, out[:10], count)
    replay(x, out[:10], count)
    with pytest.raises(IndexError, match="out with size 10"):
        xg.synchronize()


@pytest.mark.costly
def test_tuples_neighbours_and_several_targets(device):
    def load(index, size, maps):
        return maps[0][size - 1 - index], maps[1][index - 1]

    def store(index, item, previous, table, last, shift=0):
        table[index, 0] = item[0] + shift
        table[index, -1] = previous[1]
        last[index] += item[1]

    kernel = xg.ScanKernel(load, affine, START, store)
    for size in (1, 5, 4097, 70_001):
        hosts = affine_maps(size + 3)
        loaded = (hosts[0][:size][::-1], np.roll(hosts[1], 1)[:size])
        table, last = xg.zeros((3, size), "uint32").T, xg.ones(size, "uint32")
        kernel(on_device(hosts), table, last, shift=2, size=size)
        items, previous = (scanned(affine, loaded, START, 0, flag) for flag in (False, True))
        assert_same(table, np.stack([items[0] + 2, items[0] * 0, previous[1]], 1))
        assert_same(last, items[1] + 1)
    kernel(on_device(affine_maps(4)), table, last, shift=2, size=5)
    with pytest.raises(IndexError, match=r"index 4 is out of bounds.* in load"):
        last.get()


@pytest.mark.costly
@pytest.mark.composed
def test_reads_see_arrays_as_they_were(device):
    def store(index, item, x, old):
        x[index] = item + old[index - 1]

    host = random(1_200_000, "int32")
    x = xg.asarray(host)
    xg.ScanKernel(lambda index, x: x[-1 - index], operator.add, 0, store)(x, x)
    assert_same(x, host[::-1].cumsum(dtype="int32") + np.roll(host, 1))


@pytest.mark.composed
def test_errors(device):
    x, out, count = xg.ones(4, "float32"), xg.zeros(4, "float32"), xg.zeros(1, "int32")
    for error, match, arguments, options in [
        (TypeError, r"takes \(x, out, count\), not 4", (x, out, count, 1), {}),
        (TypeError, "missing the argument 'count'", (x, out), {}),
        (TypeError, "several values for 'x'", (x, out, count), {"x": x}),
        (TypeError, "no argument 'y'", (x, out, count), {"y": x}),
        (TypeError, "pass size=", (1, 2, 3), {}),
        (TypeError, "xarrgpu array, not ndarray", (x, np.zeros(4), count), {}),
        (TypeError, "must be an xarrgpu.Stream", (x, out, count), {"stream": 1}),
        (TypeError, "integer", (x, out, count), {"size": 4.0}),
        (ValueError, "negative", (x, out, count), {"size": -1}),
        (ValueError, r"uses x as a number.*\(3,\)", (x, out, count), {"size": 3}),
        (ValueError, "read-only", (x, xg.broadcast_to(out[:1], 4), count), {}),
        (xg.CompileError, "each of the 2 axes", (x, out.reshape(2, 2), count), {}),
    ]:
        with pytest.raises(error, match=match):
            positives(*arguments, **options)
    for match, steps in [
        ("input step cannot take item", (lambda item: item, max, 0, keep)),
        ("input step must be a function", ("x[i]", max, 0, keep)),
        ("operator must be a function", (lambda x: x, None, 0, keep)),
        ("output step must be a function", (lambda x: x, max, 0, print)),
    ]:
        with pytest.raises(TypeError, match=match):
            xg.ScanKernel(*steps)
    with pytest.raises(xg.CompileError, match="returns nothing"):
        xg.ScanKernel(lambda x: x, max, 0, lambda item: item)(x)
    assert_same(out, np.zeros(4, "float32"))


def run_starts(keys):
    return np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: keys.size])


def check_runs(host):
    flat = np.ravel(host)
    starts = run_starts(flat)
    assert_same(xg.unique_consecutive(host), flat[starts])
    assert_all_same(xg.run_length_encode(host), (flat[starts], np.diff(starts, append=flat.size)))


def check_partition(host, mask):
    assert_all_same(xg.partition_if(host, mask), (host[mask], host[~mask]))
    assert_same(xg.remove_if(host, mask), host[~mask])


@pytest.mark.composed
def test_runs(device):
    for keys in ([], [4], [4] * 5000, range(5000), [0.0, -0.0, np.nan, np.nan, 1, 1, np.inf]):
        check_runs(np.float32(keys))
    check_runs(np.float32(3))
    check_runs(random((70, 90)).round().T)


@pytest.mark.composed
def test_partition_if_and_remove_if(device):
    for shape in (0, 1, 5001, (30, 7), (3, 0)):
        host = random(shape)
        for limit in (-9, 0.5, 9):
            check_partition(host, host > limit)
    host = random(100)
    selected, others = xg.partition_if(host, lambda v: v > 0)
    assert selected.base is others.base
    assert_same(selected.base, np.r_[host[host > 0], host[host <= 0]])
    assert_same(xg.remove_if([0, 3, 4, 0], lambda v: v % 2), [0, 4, 0])


@pytest.mark.costly
@pytest.mark.composed
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex128"])
def test_every_type(device, dtype):
    keys = np.repeat(random(400_000, dtype), random(400_000, "uint8") % 4)
    check_runs(keys)
    check_partition(keys, random(keys.size, "bool"))
    check_partition(keys[:1].reshape(()), np.array(True))
    values = (random(keys.size, "uint8") % 9).astype(dtype)
    sums = np.add.reduceat(values, run_starts(keys), dtype=values[:0].sum().dtype)
    assert_all_same(xg.reduce_by_key(keys, values), (keys[run_starts(keys)], sums))


@pytest.mark.composed
def test_reduce_by_key_with_tuples(device):
    for size, share in ((0, 0), (1, 0), (5000, 0), (5000, 1), (100_001, 0.001)):
        flags, hosts = np.random.default_rng(0).random(size) < share, affine_maps(size)
        keys = flags.cumsum(dtype="int32") % 3
        starts = run_starts(keys)
        firsts, totals = xg.reduce_by_key(keys, hosts, affine)
        assert_same(firsts, keys[starts])
        ends = np.append(starts, size)[1:] - 1
        assert_all_same(totals, [a[ends] for a in scanned(affine, hosts, (1, 0), flags=flags)])


@pytest.mark.costly
def test_reduce_by_key_gives_its_operator_only_values(device):
    # It has no place for 0, which nobody gave as a value.
    ranks = xg.arange(9, dtype="int32")[::-1].copy()

    def first_ranked(a, b):
        return a if ranks[a - 100] <= ranks[b - 100] else b

    for size in (1, 7, 70_001):
        keys, values = np.arange(size) // 5, random(size, "int32") % 9 + 100
        got = xg.reduce_by_key(keys, values, first_ranked)[1]
        assert_same(got, np.maximum.reduceat(values, run_starts(keys)))


@pytest.mark.costly
@pytest.mark.composed
def test_reduce_by_key_sums_float16_as_sum_does(device):
    values = np.full(5000, 0.1, "float16")
    got = xg.reduce_by_key(np.zeros(5000, "int8"), values)[1]
    assert_same(got, values.sum(dtype=float, keepdims=True).astype("float16"))


@pytest.mark.composed
def test_errors_of_the_functions(device):
    x = xg.arange(4)
    for function, mask in itertools.product((xg.partition_if, xg.remove_if), ([True], x[:3] > 0)):
        with pytest.raises(IndexError, match="does not match"):
            function(x, mask)
    for error, match, arguments in [
        (ValueError, r"\(4,\) and \(3,\)", (x, x[:3])),
        (ValueError, "one axis", (x[None], x[None])),
        (ValueError, "cannot be empty", (x, (), max)),
        (TypeError, "function of two items", (x, (x, x))),
        (TypeError, "cannot be the operator", (x, x, functools.partial(max, 0))),
        (xg.CompileError, "must return a tuple of 2", (x, (x, x), lambda a, b: a[0])),
        (xg.CompileError, "must return one number", (x, x, lambda a, b: (a, b))),
    ]:
        with pytest.raises(error, match=match):
            xg.reduce_by_key(*arguments)
