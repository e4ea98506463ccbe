"""The host keeps small arrays' values, and does exact work on them with no launch or download."""

import contextlib
import dataclasses
import itertools
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuzzing import rigs
from fuzzing.machine import Campaign
from fuzzing.takes import SMALL, Mode
from interrupting import places
from support import assert_same, launches, output_of, special_values

import xarrgpu as xg
from xarrgpu._engine import costs
from xarrgpu._kernels.uploads import PAYLOAD_BYTES
from xarrgpu._runtime import transfer

pytestmark = [pytest.mark.known, pytest.mark.main_devices]
on_cpu = pytest.mark.only("cpu")
# Too many for the host.
MANY = 300


@contextlib.contextmanager
def no_launch(device):
    before = launches(device)
    yield
    assert launches(device) == before


@contextlib.contextmanager
def counted():
    """Give a table that afterwards holds the counts of each kind of work."""
    counts = Counter()
    with xg.profile() as profile:
        yield counts
    counts.update(record.kind for record in profile.records)


def run(xp, source, **names):
    names |= {"xp": xp, "np": np, "a": xp.array([3, 1, -2, 5])}
    names["w"] = xp.array([0.5, 2, 4, 1], "float32")
    *statements, result = source.split("; ")
    exec("\n".join(statements), names)
    return eval(result, names)


EXACT = [
    "-a * 2 + 1",
    "xp.sqrt(w / 3) - w",
    "a**3 // 2 % 7",
    "xp.where(a > 0, w, -w).astype('int8')",
    "(w + 1j)[::-1].conj() - 2",
    "xp.arange(9)[2:]",
    "xp.linspace(0, 1, 5)",
    "xp.eye(3) + xp.ones(3)",
    "xp.zeros((0, 2)) * 2",
    "xp.asarray(np.arange(6).reshape(2, 3).T).ravel()",
    "w.view('int32') >> 23",
    "xp.stack([a, a * a]).T.sum(1)",
    "xp.concatenate([a, [1, 2]]).cumsum()",
    "xp.array([a[0], a[1], 3])",
    "xp.array([w.max(), w.min()])[w.argmax() - 1]",
    "a @ a",
    "xp.any(a > 4)",
    "xp.prod((3, 4))",
    "a[[1, 2]] + a[a[:2]]",
    "w[a > 0]",
    "xp.nonzero(a > 1)[0]",
    "xp.roll(a, a[1])",
    "xp.repeat(w, abs(a))",
    "xp.pad(xp.diff(a), a[1])",
    "xp.zeros(a[:2]).reshape(a[1], -1).sum(a[1], 'int64')",
    "xp.array([each * 2 for each in a] + [*range(a[0])])",
    "a[2] = 7; a[0] = a[2] + 1; a",
    "w[1:3] = a[0]; w[0] = a[1]; w",
    "a[1:] += a[:-1]; a",
    "b = a[::2]; b *= 2; a",
    "b = a * 1; c = a * 1; b[0] = 9; b + c",
    "held = a[0]; a[...] = np.arange(4); a + held",
    "a[[0, 1, 0]] = [7, 8, 9]; a",
    "a[a < 0] = 0; a",
    "xp.add.at(a, [1, 1], 2); a",
    "a.view('uint8')[1] = 1; a",
    "e = xp.empty(2, 'int32'); e[0] = a[3]; e[1] = 0; e",
    "xp.multiply(w, 2, out=w, where=a > 0); w",
]


@pytest.mark.parametrize("source", EXACT)
def test_exact_work_needs_no_launch(device, source):
    with no_launch(device):
        for _ in range(2):
            assert_same(run(xg, source), run(np, source))


@on_cpu
def test_reading_needs_no_launch(device):
    with no_launch(device):
        x = xg.arange(4) * 2
        assert (x.tolist(), str(x), 4 in x, bool(x[1]), [*x.flat]) == (
            [0, 2, 4, 6],
            "[0 2 4 6]",
            True,
            True,
            [0, 2, 4, 6],
        )
        xg.evaluate(x)
        x.get()[0] = 5
        assert x.get(blocking=False)[0] == 0
    with pytest.raises(xg.testing.StrictModeError), xg.testing.strict():
        np.asarray(x)


@on_cpu
def test_a_setting_leaves_small_arrays_to_the_device(device):
    job = "import xarrgpu as xg; xg.arange(3).tolist(); print(xg.Device()._runtime.launches)"
    assert output_of(job, XARRGPU_DEVICE="cpu", XARRGPU_KNOWN_ARRAYS=0) == "2"


UFUNCS = (
    "add subtract multiply divide floor_divide remainder maximum less left_shift sqrt rint sign"
)


@pytest.mark.only("cpu", "cuda")
@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float32"])
def test_the_host_has_the_device_s_bits(device, monkeypatch, dtype):
    def results():
        x = xg.asarray(special_values(dtype))
        for name, shift in itertools.product(UFUNCS.split(), (1, 5)):
            if name != "left_shift" or x.dtype.kind != "f":
                ufunc = getattr(xg, name)
                operands = (x, xg.roll(x, shift))[: ufunc.nin]
                yield ufunc(*operands)
                yield xg.stack([ufunc(*[each[k] for each in operands]) for k in range(3)])

    with no_launch(device):
        known = [each.get() for each in results()]
    monkeypatch.setattr(costs, "KNOWN_BYTES", 0)
    for got, expected in zip(results(), known, strict=True):
        assert_same(got, expected)


@on_cpu
@pytest.mark.parametrize(
    "source",
    [
        "xp.exp(w)",
        "w.sum()",
        "w.cumsum()",
        "(w + 1j) * (w - 1j)",
        "xp.array([0.0, -0.0]).max()",
        "xp.arange(121)",
        "a[:, None] * xp.arange(100)",
        "xp.broadcast_to(a, (1000, 4)).sum()",
    ],
)
def test_inexact_and_bulk_work_stay_on_the_device(device, source):
    with counted() as counts:
        result = run(xg, source)
    assert counts["kernel"]
    np.testing.assert_allclose(result.get(), run(np, source), 1e-6)


@pytest.mark.composed
def test_a_lattice_streams_with_no_transfer(device):
    def streamed(xp, cells):
        shifts, weights = xp.array([[0, 1], [-1, 2]]), xp.array([1, 2], "float32") / 3
        for i, (cx, cy), w in zip(xp.arange(2), shifts, weights, strict=True):
            cells[i] = xp.roll(cells[i], (cx, -cy), (0, 1)) * w * weights[i]
        return cells

    host = np.arange(2 * MANY, dtype="float32").reshape(2, 20, -1)
    cells = xg.asarray(host)
    with counted() as counts:
        streamed(xg, cells)
    assert counts["upload"] == counts["download"] == 0
    assert_same(cells, streamed(np, host))


@pytest.mark.only("cpu", "cuda", "opencl-gpu-shaped", "opencl-weak")
def test_operands_travel_as_a_launch_s_scalars(device, monkeypatch):
    assert costs.KNOWN_BYTES <= PAYLOAD_BYTES
    host = np.zeros((2, costs.KNOWN_BYTES), "uint8")
    x = xg.asarray(host)
    monkeypatch.setattr(transfer, "upload", None)
    for (xp, array), step in itertools.product(((xg, x), (np, host)), range(16)):
        for count in (13, costs.KNOWN_BYTES):
            array[:, :count] += xp.asarray(np.arange(step, step + count).astype("uint8"))
        xg.synchronize()
    assert_same(x, host)


@on_cpu
def test_known_indices_need_no_check(device):
    x, indices = xg.asarray(np.arange(MANY)), xg.array([4, -1, 4]) * 2
    with counted() as counts:
        x[indices] = x[indices[::-1] + 1] * xg.array([1, 2, 3])
    assert not counts["download"]
    assert x[indices].tolist() == [27, 2 * (MANY - 1), 27]
    with pytest.raises(IndexError, match="out of bounds"):
        x[indices * MANY].get()


@on_cpu
@pytest.mark.parametrize(
    ("write", "stays_known"),
    [
        ("a[1] = 8", True),
        ("a[1:] *= a[:-1]", True),
        ("a[...] = [5, 6, 7, 8]", True),
        ("a[1] = large.sum()", False),
        ("a[:2] += large[:2]", False),
        ("a[large[:2]] = 0", False),
        ("a.sort()", False),
    ],
)
@pytest.mark.parametrize("has_memory", [False, True])
def test_writes_reach_the_host_and_the_device(device, write, stays_known, has_memory):
    def written(xp):
        names = {"a": xp.array([3, 1, -2, 5]), "large": xp.arange(MANY)}
        before = names["large"][:4] * names["a"] if has_memory else names["a"] * 1
        exec(write, names)
        return names["a"], before, names["large"][:4] + names["a"]

    got, expected = written(xg), written(np)
    with counted() as counts:
        assert_same(got[0] * 2, expected[0] * 2)
    assert counts["download"] == (not stays_known)
    for one, other in zip(got, expected, strict=True):
        assert_same(one, other)


@pytest.mark.only("cpu", "cuda")
def test_a_download_makes_a_small_array_known(device, monkeypatch):
    if device.backend == "cpu":
        rigs.mirrors(monkeypatch)
    x = xg.asarray(np.arange(MANY))[:6].reshape(2, 3).T * 2
    line = xg.asarray(np.arange(MANY))[1:3] * 1
    assert (line.view("int8")[:2].tolist(), line.tolist()) == ([1, 0], [1, 2])
    first = x.tolist()
    with no_launch(device):
        assert (x + x[2, 0]).tolist() == (np.array(first) + 4).tolist()


@pytest.mark.only("cpu", "cuda")
def test_a_scalar_is_downloaded_once(device):
    total = xg.asarray(np.arange(MANY)).sum()
    assert int(total) == sum(range(MANY))
    with no_launch(device):
        assert float(total / 2 + 1) == sum(range(MANY)) / 2 + 1


@on_cpu
def test_a_loop_that_never_reads_moves_to_the_tape(device):
    x, y = xg.arange(4), xg.arange(4)
    with no_launch(device):
        for _ in range(2 * costs.LONGEST_HOST_CHAIN):
            y = y + 1
            assert y[0] > 0
    with counted() as counts:
        for _ in range(2 * costs.LONGEST_HOST_CHAIN):
            x += 1
            x[0] = 0
    assert counts["kernel"]
    assert x.tolist() == [0, *y[1:].tolist()]


@on_cpu
def test_pools_and_streams_get_their_arrays(device):
    outer, default = xg.array([1, 2]), (xg.Pool.current(), xg.Stream.current())
    with xg.Pool() as pool, xg.Stream() as stream:
        assert (outer.pool, outer.stream) == default
        made = [xg.array([3, 4]), outer * 2, xg.zeros(2, int)]
        assert [(x.pool, x.stream) for x in made] == [(pool, stream)] * 3
    assert outer.pool is default[0]
    assert pool.stats().in_use == 3 * 512
    with no_launch(device):
        assert sum(made).tolist() == [5, 8]


@on_cpu
def test_a_replay_reads_and_writes_present_values(device):
    weights, total = xg.array([1, 2]), xg.zeros(2, int)

    def step(x):
        total[...] += weights * weights[0] + xg.array([0, 1])
        return x * weights

    replay = xg.capture(step, xg.array([0, 0]))
    assert total.tolist() == [0, 0]
    assert replay(xg.array([3, 4])).tolist() == [3, 8]
    weights[0] = 10
    assert replay(xg.array([5, 6])).tolist() == [50, 12]
    assert total.tolist() == [101, 24]


def test_another_library_s_writes_are_seen(device):
    x = xg.array([1, 2], "float32")
    native = x.native()
    for number in (5, 6):
        assert x.tolist() != [number] * 2
        native.fill(number)
        assert (x.tolist(), float(x[1])) == ([number] * 2, number)


@pytest.mark.only("opencl")
def test_a_c_kernel_s_writes_are_seen(device):
    source = "__kernel void twice(__global int *x) { x[get_global_id(0)] *= 2; }"
    x, kernel = xg.array([1, 2], "int32"), xg.Module(opencl=source).twice
    for expected in ([2, 4], [4, 8], [8, 16]):
        kernel(x)
        assert x.tolist() == expected


@on_cpu
def test_threads_lose_no_update(device):
    x, interval = xg.zeros(3, int), sys.getswitchinterval()

    def work(_):
        for _ in range(100):
            xg.add(x, 1, out=x).tolist()

    try:
        sys.setswitchinterval(1e-6)
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(work, range(3)))
    finally:
        sys.setswitchinterval(interval)
    assert x.tolist() == [300] * 3


@on_cpu
@pytest.mark.parametrize("has_memory", [False, True])
@pytest.mark.parametrize("write", ["x[1:] += 1", "x[1] = 3", "x += large[:2]"])
def test_an_interrupt_leaves_the_host_and_the_device_agreed(device, write, has_memory):
    large, code = xg.asarray(np.arange(MANY)), compile(write, "<write>", "exec")
    for place in places():
        x = xg.array([1, 2])
        if has_memory:
            xg.evaluate(x * large[:2])
        place.run(lambda x=x: exec(code, {"x": x, "large": large}))
        assert x.tolist() in ([1, 2], [1, 3])
        assert x.tolist() == (x + large[:2] * 0).tolist()


@on_cpu
def test_good_indices_are_not_taken_for_earlier_bad_ones(device):
    x = xg.asarray(np.arange(MANY))

    def look_up(second):
        xg.synchronize()
        index = xg.array([0, second, 2**40])
        on_the_tape = x + index[:, None]
        return x[index[:2]].tolist(), on_the_tape.shape

    with pytest.raises(IndexError, match=str(2**40)):
        look_up(2**40)
    assert look_up(1)[0] == [0, 1]


@on_cpu
@pytest.mark.parametrize("source", ["w / 3", "xp.sqrt(w)", "w[0] / 3", "3 / w[1]", "xp.sqrt(w[0])"])
def test_a_device_that_rounds_otherwise_does_its_own_float32(fresh_device, monkeypatch, source):
    device = fresh_device
    monkeypatch.setattr(device._runtime, "reads_directly", False)
    traits = dataclasses.replace(device._driver.traits, exact_float32=False)
    monkeypatch.setattr(device._driver, "traits", traits)
    before = launches(device)
    assert_same(run(xg, source), run(np, source))
    assert launches(device) > before
    with no_launch(device):
        assert (xg.array([1, 3]) / 4).tolist() == [0.25, 0.75]


@pytest.mark.only("opencl-weak")
def test_a_device_without_float64_gets_none_from_the_host(device, monkeypatch):
    x = xg.array([1, 3], "int32")
    with no_launch(device):
        assert_same(x[0] / x[1], np.float32(1) / np.float32(3))
        assert_same(x[0] * 0.5, np.float32(0.5))
    monkeypatch.delenv("XARRGPU_NARROW_FLOAT64")
    with pytest.raises(TypeError, match="no float64"):
        x[0] * np.float64(2)


@on_cpu
@pytest.mark.parametrize(
    "source",
    [
        "xp.sqrt(2.0)",
        "xp.exp(xp.sqrt(2))",
        "xp.log(0)",
        "xp.add(1, 2, dtype='int8')",
        "xp.maximum(np.float32(1), 2.5)",
        "xp.divmod(7, 2)[1]",
        "xp.round(2.567, decimals=2)",
        "xp.clip(3, 0, 1)",
        "xp.isclose(1, 1.0)",
    ],
)
def test_numbers_alone_give_numpy_s_scalar(device, source):
    with np.errstate(all="ignore"):
        expected = run(np, source)
    got = run(xg, source)
    assert (type(got), got) == (type(expected), expected)
    xg.evaluate(got)


@on_cpu
def test_random_programs_equal_numpy(fresh_device, monkeypatch, pytestconfig):
    rigs.mirrors(monkeypatch)
    state = rigs.known(monkeypatch)
    campaign = Campaign(f"{pytestconfig.getoption('--fuzz-seed')} known", 600, steps=25)
    campaign.run(Mode(SMALL), 1)
    assert campaign.comparisons > 100
    assert state.uploaded
