"""Calls of `@xg.elementwise` functions: their arguments, fusion, tables and errors."""

import gc
import linecache
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, is_pending, launches
from typed_functions import define

import xarrgpu as xg

HOST = np.arange(1, 8)


@xg.elementwise
def leaky(x, slope=2):
    """Scale what is negative."""
    return x if x > 0 else x * slope


@xg.elementwise
def collatz(n):
    steps, peak = 0, n
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps, peak = steps + 1, max(peak, n)
    return steps, peak


@xg.elementwise
def look_up(index, table):
    return table[index]


@xg.elementwise
def neighbours(i, j, grid):
    return grid[i - 1, j] + 10 * grid[i][(j + 1) % grid.shape[1]]


@xg.elementwise
def fallible(case, k):
    if case == 1:
        if k > 0:
            late = k
        return late
    if case == 2:
        for _ in range(0, 3, k):
            pass
    if case == 3:
        return 2 ** (k - 1)
    if case == 4:
        raise KeyError("no {such} case")
    return (5, 6)[k - case]


def test_plain_numbers_run_as_python():
    assert (leaky(-3), leaky(-3, slope=0.5), collatz(27)) == (-6, -1.5, (111, 9232))
    assert type(leaky(np.float32(-1))) is np.float32
    assert (leaky.__name__, leaky.__doc__) == ("leaky", "Scale what is negative.")


def test_pickling():
    assert pickle.loads(pickle.dumps(leaky)) is leaky
    assert pickle.loads(pickle.dumps(xg.elementwise(doubled)))(4) == 8


def doubled(x):
    return 2 * x


@pytest.mark.composed
def test_arguments_broadcast(device):
    x, slopes = HOST - 4, np.array([[2], [3]])
    assert_same(leaky(xg.asarray(x), slope=slopes), np.where(x > 0, x, x * slopes))
    assert_same(leaky(x.tolist()), np.where(x > 0, x, x * 2))
    assert_same(leaky(xg.asarray(-3)), np.array(-6))
    assert_same(leaky(xg.zeros((0, 3), int)), np.zeros((0, 3), int))
    assert leaky(xg.zeros((3, 4), int).T).flags.f_contiguous
    assert look_up(1, HOST) == 2


@pytest.mark.only("cpu")
def test_bad_calls(device):
    x = xg.asarray(HOST)
    for error, match, call in [
        (ValueError, "broadcast", lambda: leaky(x, x[1:])),
        (TypeError, "takes 2 arguments", lambda: leaky(x, 1, 2)),
        (TypeError, "unexpected keyword", lambda: leaky(x, gain=1)),
        (TypeError, "missing the argument 'table'", lambda: look_up(x)),
        (TypeError, "must be a tuple", lambda: collatz(x, out=x)),
        (ValueError, "out has 1 entries", lambda: collatz(x, out=(x,))),
        (TypeError, "same_kind", lambda: leaky(x, 0.5, out=x)),
        (ValueError, "shape", lambda: leaky(x, out=x[1:])),
        (TypeError, "stream must be", lambda: leaky(x, stream=1)),
        (OverflowError, "64 bits", lambda: leaky(x, 2**64)),
        (ValueError, "backend must be", lambda: leaky.source(x, backend="metal")),
    ]:
        with pytest.raises(error, match=match):
            call()
    assert_same(x, HOST)


@pytest.mark.composed
def test_a_call_fuses_with_its_neighbours(device):
    x = xg.asarray(HOST)
    before = launches(device)
    result = leaky(leaky(x - 4) + 1) * 3
    assert is_pending(result)
    xg.evaluate(result)
    assert launches(device) == before + 1
    assert_same(result, np.array([3 * leaky(leaky(k - 4) + 1) for k in HOST]))


@pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
def test_loops_never_run_on_padding(device):
    """On a zero, this loop would not end."""
    x, expected = xg.asarray(HOST), np.array(list(map(collatz, HOST)))
    before = launches(device)
    steps, peak = collatz(x)
    assert launches(device) == before + 1
    assert_same(steps, expected[:, 0])
    assert_same(peak, expected[:, 1])
    count = xg.elementwise(lambda n: collatz(n)[0])
    assert_same(count(x).sum(), expected[:, 0].sum())
    if device.is_gpu:
        assert_same(count(x).cumsum(), expected[:, 0].cumsum())


@pytest.mark.composed
def test_out(device):
    x, host = xg.asarray(HOST - 4), np.zeros(7, int)
    assert leaky(x, out=host) is host
    assert leaky(x, out=x) is x
    assert_same(x, host)
    leaky(x[:-1], out=x[1:])
    assert_same(x[1:], np.array(list(map(leaky, host[:-1]))))
    a, b = xg.asarray(HOST), xg.asarray(-HOST)
    swap = xg.elementwise(lambda a, b: (b, a + 1))
    swap(a, b, out=(a, b))
    first, second = swap(a, b, out=(None, a))
    assert second is a
    assert_same(first, HOST + 1)
    assert_same(a, 1 - HOST)


@pytest.mark.composed
def test_stencils_in_any_layout_and_in_place(device):
    host = np.arange(48).reshape(6, 8) ** 2
    for view in (lambda a: a[::-2, 1:5].T, lambda a: a):
        grid = view(xg.asarray(host))
        i, j = np.indices(grid.shape, sparse=True)
        expected = np.roll(view(host), 1, 0) + 10 * np.roll(view(host), -1, 1)
        pending = neighbours(i, j, grid)
        neighbours(i, j, grid, out=grid)
        assert_same(grid, expected)
        assert_same(pending, expected)


@pytest.mark.only("cpu")
def test_a_table_that_an_option_leaves_unread_does_not_broadcast(device):
    f = xg.elementwise(lambda x, table, mode: table[x] if mode == "table" else x)
    assert_same(f(HOST, np.arange(100), "plain"), HOST)


@pytest.mark.main_devices
def test_indices_are_checked(device):
    table = xg.asarray(HOST)
    assert_same(look_up(xg.asarray([-7, -1, 0, 6]), table), HOST[[-7, -1, 0, 6]])
    for index, shown in [(7, "7"), (-8, "-8"), (2**32, "4294967296"), (2**62, r"\d+ or beyond")]:
        result = look_up(xg.asarray([0, index, 1]), table)
        place = r'look_up \(file ".*test_elementwise_functions.py", line \d+\)'
        with pytest.raises(IndexError, match=f"index {shown} is .* table with size 7, in {place}"):
            result.get()
    with pytest.raises(IndexError, match="size 0"):
        look_up(xg.asarray([0, 0]), table[:0]).get()
    assert_same(table, HOST)


@pytest.mark.composed
def test_other_errors_name_their_line(device):
    zeros = xg.zeros(2, int)
    assert_same(fallible(zeros, zeros), np.array([5, 5]))
    for case, error, text, source in [
        (1, UnboundLocalError, "late is used before", "return late"),
        (2, ValueError, "step of a range is zero", "for _ in"),
        (3, ValueError, "power -1", "return 2 **"),
        (4, KeyError, "no {such} case", "raise KeyError"),
        (5, IndexError, "index -5 is out of range", "return (5, 6)"),
    ]:
        with pytest.raises(error, match=text) as caught:
            fallible(xg.asarray([0, case]), zeros).get()
        line = int(caught.value.args[0].rpartition("line ")[2].rstrip(")"))
        assert linecache.getline(__file__, line).strip().startswith(source)


@pytest.mark.composed
def test_errors_survive_fusion_and_streams(fresh_device):
    table, bad = xg.asarray(HOST), xg.asarray([0, 9])
    with pytest.raises(IndexError, match="index 9"):
        int((look_up(bad, table) + 1).sum())
    stream = xg.Stream()
    result = look_up(bad, table, stream=stream)
    assert result.stream is stream
    with pytest.raises(IndexError, match="index 9"):
        stream.synchronize()
    with pytest.raises(IndexError, match="index 9"):
        result.get()
    assert_same(look_up(bad // 9, table, stream=stream), HOST[:2])
    batches = xg.pipeline(lambda index: look_up(index, table), [np.array([0, 1]), np.array([0, 9])])
    assert_same(next(batches), HOST[:2])
    with pytest.raises(IndexError, match="index 9"):
        next(batches)


@pytest.mark.main_devices
def test_every_replay_is_checked(fresh_device):
    table, good, bad = xg.asarray(HOST), xg.asarray([0, 1]), xg.asarray([0, 9])
    inner = xg.capture(lambda index: look_up(index, table), good)
    for replay in (inner, xg.capture(lambda index: inner(index), good)):
        with pytest.raises(IndexError, match="index 9"):
            replay(bad).get()
        assert_same(replay(good), HOST[:2])


@pytest.mark.composed
def test_captured_names_are_looked_up_at_each_call(fresh_device, variant):
    # Equal code shares its record of which numbers have changed.
    text = f"@xg.elementwise\ndef f(x):\n    {variant!r}\n    return x * GAIN + TABLE[1]\n"
    cell = define(text, "<input 1>")
    x, results = xg.asarray(HOST), []
    # The kernels are cached by the procedure's text.
    sources = set()
    for gain in range(2, 40):
        cell.update(GAIN=gain, TABLE=np.array([0, -gain]))
        results.append(cell["f"](x))
        cell["TABLE"][1] = 0
        sources.add(cell["f"].source(x))
    assert len(sources) == 2
    for gain, result in enumerate(results, 2):
        assert_same(result, (HOST - 1) * gain)


@pytest.mark.only("cpu")
def test_a_cell_that_is_run_again_gives_a_new_function(device):
    functions = [
        xg.elementwise(define(f"def f(x):\n    return x + {k}\n", "<input 2>")["f"]) for k in (1, 2)
    ]
    assert [f(HOST).get()[0] for f in functions] == [2, 3]


@pytest.mark.only("cpu", "cuda")
def test_a_loop_of_calls_stays_bounded(fresh_device):
    table, x = xg.asarray(np.roll(np.arange(7), -1)), xg.arange(7)
    walk = xg.elementwise(lambda k, table: table[k])
    sizes = []
    for _ in range(3):
        for _ in range(70):
            x = walk(x, table)
        assert_same(x, np.arange(7))
        gc.collect()
        sizes.append((len(fresh_device._runtime.forms), x.pool.stats().in_use))
    assert sizes[1] == sizes[2]


@pytest.mark.only("cpu")
def test_shared_memory_is_read_at_the_call(fresh_device):
    host = HOST.copy()
    result = look_up(xg.asarray([0, 1]), xg.asarray(host, copy=False))
    host[:] = 0
    assert_same(result, HOST[:2])


@pytest.mark.only("cpu", "cuda")
def test_threads_translate_at_once(device):
    f, x = xg.elementwise(lambda x, k: x * (3 + 4) + k), xg.asarray(HOST)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda k: f(x, k).get(), range(2, 18)))
    assert_same(np.array(results), HOST * 7 + np.arange(2, 18)[:, None])
    assert [each for each in warnings.filters if each[2] is Warning] == [
        each for each in filters if each[2] is Warning
    ]


@pytest.mark.main_devices
def test_source(device):
    x = xg.asarray(HOST)
    assert "for (;;) {" in collatz.source(x, backend="cuda")
    assert "while True:" in collatz.source(x, backend="cpu")
    assert collatz.source(x) == collatz.source(x, backend=device.backend)
    assert "_steps" in collatz.source(x)
