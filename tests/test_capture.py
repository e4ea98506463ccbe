import collections
import contextlib
import contextvars
import dataclasses
import functools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from elsewhere import other_device
from holding import held
from interrupting import places
from support import assert_close, assert_same, launches, random

import xarrgpu as xg
from xarrgpu._engine import cache, planning

pytestmark = pytest.mark.main_devices

SIZE = 1000


def chain(x, steps=6):
    for _ in range(steps):
        x = 2 * x + 1
        if isinstance(x, xg.ndarray):
            xg.evaluate(x)
    return x


def unfused(x, steps=6):
    """A view as another type needs memory."""
    for _ in range(steps):
        x = 0.5 * (x.view(f"i{x.itemsize}")[::-1] % 1009).astype(x.dtype) + 1
    return x


def test_a_replay_is_one_operation_on_new_values_and_keeps_earlier_results(device, capsys):
    step = xg.capture(lambda x: print("ran") or chain(x), xg.asarray(random(SIZE)))
    hosts = [random(SIZE, seed=seed) for seed in range(1, 4)]
    arrays = [xg.asarray(host) for host in hosts]
    before = launches(device)
    results = [step(x) for x in arrays]
    assert (launches(device) - before, capsys.readouterr().out) == (3, "ran\n")
    for result, host in zip(results, hosts, strict=True):
        assert_same(result, chain(host))
    assert_same(step(step(hosts[0])), chain(hosts[0], 12))


def test_its_temporaries_share_room_and_last_no_longer_than_a_replay(device):
    host = random(SIZE)
    with xg.Pool() as pool:
        step = xg.capture(functools.partial(unfused, steps=20), host)
        for _ in range(6):
            assert_same(step(host), unfused(host, 20))
        assert pool.stats().in_use == 0
        assert 0 < pool.stats().peak_in_use <= 5 * 4096


def test_writes_to_arguments_and_outer_arrays_happen_at_each_replay_and_not_at_capture(device):
    def step(x, state, scale):
        state[1:] += x[1:] * scale[1:]
        x += state
        return x, state[:3], x

    hosts = [random(SIZE, seed=seed) for seed in range(3)]
    x, state, scale = map(xg.asarray, hosts)
    replay = xg.capture(lambda x: step(x, state, scale), x)
    assert_same(x, hosts[0])
    assert_same(state, hosts[1])
    for _ in range(2):
        reader, expected_reader = x + state, hosts[0] + hosts[1]
        got, expected = replay(x), [each.copy() for each in step(*hosts)]
        x += state
        hosts[0] += hosts[1]
        scale.fill(3)
        hosts[2].fill(3)
        for ours, theirs in zip(
            (*got, reader, x), (*expected, expected_reader, hosts[0]), strict=True
        ):
            assert_same(ours, theirs)


def test_host_data_in_the_step_is_fresh_at_each_replay(device):
    weights = random(SIZE)
    expected = weights + 1

    def step(x):
        total = xg.asarray(weights)
        total += x
        return total

    replay = xg.capture(step, np.zeros(SIZE, "float32"))
    for _ in range(2):
        assert_same(replay(xg.ones(SIZE, "float32")), expected)


def test_a_replay_is_ordered_across_streams(device):
    slow, fast, x = xg.Stream(), xg.Stream(), xg.ones(SIZE, "float32")
    step = xg.capture(chain, x)
    step(x)
    xg.synchronize()
    with held(slow):
        with slow:
            x.fill(2)
            first = step(x)
        with fast:
            x.fill(3)
            second = step(x)
    assert (first.stream, second.stream) == (slow, fast)
    assert_same(second, chain(np.full(SIZE, 3, "float32")))
    assert_same(first, chain(np.full(SIZE, 2, "float32")))


@pytest.mark.composed
def test_arguments_of_any_layout_and_nesting(device):
    def step(xp, pair, scale, *, named):
        first, second = pair
        first += second * scale
        return {"sum": first.sum(axis=0) + named["shift"], "total": first.sum(), "empty": first[:0]}

    def arguments(xp, *views):
        hosts = [random((2, 8, 8), "int32", seed) // 1000 for seed in range(2)]
        bases = [xp.asarray(host) for host in hosts]
        return bases, [view(base) for view, base in zip(views, bases, strict=True)]

    _, examples = arguments(xg, lambda a: a[0], lambda a: a[0].T)
    replay = xg.capture(functools.partial(step, xg), examples, 3, named={"shift": xg.asarray(1)})
    views = (lambda a: a[1].T, lambda a: a.reshape(-1)[1:65].reshape(8, 8))
    (ours, pair), (theirs, host_pair) = arguments(xg, *views), arguments(np, *views)
    got = replay(pair, 3, named={"shift": np.int64(5)})
    for name, expected in step(np, host_pair, 3, named={"shift": np.int64(5)}).items():
        assert_same(got[name], expected)
    assert_same(ours[0], theirs[0])


@pytest.mark.composed
@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
def test_libraries_scans_sorts_and_other_streams_replay(device):
    def step(xp, a, b):
        with xg.Stream():
            product = chain(a / 64, 2) @ a.T + 100 * xp.eye(len(a), dtype="float32")
        solved = xp.linalg.solve(product, chain(b, 5))
        spectrum = xp.fft.rfft(chain(solved, 5))
        return xp.sort(xp.cumsum(abs(spectrum))), xp.linalg.slogdet(product)[1], solved

    replay = xg.capture(functools.partial(step, xg), random((16, 16)), random(16))
    hosts = [(random((16, 16), seed=seed), random(16, seed=seed)) for seed in (1, 2)]
    for got, pair in zip([replay(*pair) for pair in hosts], hosts, strict=True):
        for ours, theirs in zip(got, step(np, *pair), strict=True):
            assert_close(ours, theirs)


@pytest.mark.composed
def test_a_long_scan_clears_its_scratch_at_each_replay(device):
    hosts = [random(300_000, "int64", seed) >> 30 for seed in range(3)]
    replay = xg.capture(lambda x: chain(xg.cumsum(chain(x, 3)), 3), hosts[0])
    for host in hosts:
        assert_same(replay(host), chain(np.cumsum(chain(host, 3)), 3))


@pytest.mark.composed
def test_device_indices_are_checked_at_each_replay(device):
    x = xg.arange(10)
    replay = xg.capture(lambda index: chain(x[index]), np.array([1, 2]))
    spoilt = replay(np.array([1, 10]))
    with pytest.raises(IndexError, match="10"):
        spoilt.get()
    assert_same(replay(np.array([3, -1])), chain(np.array([3, 9])))


def test_a_replay_can_be_captured_and_piped(device):
    inner = xg.capture(chain, random(SIZE))
    outer = xg.capture(lambda x: inner(chain(inner(x), 2)), random(SIZE))
    hosts = [random(SIZE, seed=seed) for seed in range(6)]
    for result, host in zip(xg.pipeline(outer, hosts), hosts, strict=True):
        assert_same(result, chain(host, 14))


def test_other_threads_work_on_during_a_capture(device):
    other = xg.zeros(SIZE, "float32")

    def step(x):
        thread = threading.Thread(target=lambda: xg.add(other, 1, out=other).get())
        thread.start()
        thread.join()
        return chain(x)

    xg.capture(step, random(SIZE))(random(SIZE))
    assert_same(other, np.ones(SIZE, "float32"))


REFUSED = {
    "float": (lambda x: float(x[0]), "read a value on the host"),
    "print": (repr, "read a value on the host"),
    "async": (lambda x: x.get(blocking=False), "read a value on the host"),
    "export": (lambda x: x.native(), "hand an array to another library"),
    "move": (lambda x: x.to_device(other_device()), "copy an array to another device"),
    "elsewhere": (lambda x: xg.ones(3, device=other_device()), "work on cpu-other"),
    "capture": (lambda x: xg.capture(chain, x), "start another capture"),
}


@pytest.mark.parametrize(("action", "message"), REFUSED.values(), ids=REFUSED)
def test_what_a_replay_could_not_repeat_is_refused_and_nothing_is_lost(device, action, message):
    state = xg.ones(SIZE, "float32")

    def step(x):
        state.fill(5)
        action(x)

    with pytest.raises(RuntimeError, match=f"step cannot {message} during capture"):
        xg.capture(step, state)
    assert_same(state, np.ones(SIZE, "float32"))


def test_state_that_is_rebound_is_refused(device):
    model = {"state": xg.ones(SIZE, "float32")}
    with pytest.raises(RuntimeError, match="kept an array"):
        xg.capture(lambda: model.update(state=chain(model["state"])))


def test_a_replay_with_other_arguments_is_refused(device):
    state, x = xg.ones(SIZE, "float32"), xg.ones(SIZE, "float32")

    def step(x, y, scale):
        y += x * scale + state

    replay = xg.capture(step, x, x, 2.0)
    y = xg.ones(SIZE, "float32")
    cases = [
        ((x[1:], y, 2.0), ValueError, r"captured with shape \(1000,\).*with shape \(999,\)"),
        ((x.view("int32"), y, 2.0), TypeError, "dtype float32.*dtype int32"),
        ((x, y, 3.0), ValueError, "2.0, which is frozen"),
        ((x, y), TypeError, "arranged as at its capture"),
        ((1.0, y, 2.0), TypeError, "captured with an array"),
        ((x, y.get(), 2.0), TypeError, "writes to its array 1"),
        ((x, xg.broadcast_to(y, SIZE), 2.0), ValueError, "read-only"),
        ((x.to_device(other_device()), y, 2.0), ValueError, "is on cpu-other"),
    ]
    for args, kind, message in cases:
        with pytest.raises(kind, match=message):
            replay(*args)
    replay(state, y, 2.0)
    assert_same(y, np.full(SIZE, 4, "float32"))


def test_a_replay_on_a_closed_device_raises(fresh_device):
    replay = xg.capture(chain, random(SIZE))
    replay(random(SIZE))
    fresh_device.close()
    with pytest.raises(RuntimeError, match="was closed"):
        replay(random(SIZE))


@dataclasses.dataclass(frozen=True)
class Model:
    weights: object
    rate: float


def test_containers_are_read_at_each_replay_and_must_not_be_changed(device):
    def update(model, change):
        model.weights[...] += change * model.rate
        return Model(change, np.zeros(1))

    def rebind(weights, change):
        weights[0] = weights[0] + change

    x = xg.ones(SIZE, "float32")
    replay, model = xg.capture(update, Model(x, 2.0), x), Model(xg.zeros(SIZE, "float32"), 2.0)
    replay(model, x).rate[0] = 5
    assert replay(model, x).rate[0] == 0
    assert_same(model.weights, np.full(SIZE, 4, "float32"))
    with pytest.raises(RuntimeError, match="cannot change a list"):
        xg.capture(rebind, [x], x)
    ordered = xg.capture(lambda named: list(named.values()), {"a": x, "b": x})
    with pytest.raises(TypeError, match="arranged"):
        ordered({"b": x, "a": x})


def test_work_on_a_thread_that_is_not_captured_is_refused(device):
    with ThreadPoolExecutor(1) as executor, pytest.raises(RuntimeError, match="another thread"):
        xg.capture(lambda x: executor.submit(chain, x).result() + 1, random(SIZE))
    replay = xg.capture(lambda x: xg.spawn(chain, x).result(), random(SIZE))
    assert_same(replay(random(SIZE, seed=1)), chain(random(SIZE, seed=1)))


def test_a_capture_writes_nothing_and_disjoint_views_may_be_replayed(device):
    table = xg.zeros((4, SIZE), "float32")
    row = table[0]

    def step(first, second):
        row.fill(1)
        first.fill(2)
        thread = threading.Thread(target=table[1].fill, args=(7,))
        thread.start()
        thread.join()

    replay = xg.capture(step, table[2, ::2], table[2, 1::2])
    assert table.get()[:, -1].tolist() == [0, 7, 0, 0]
    replay(table[2, ::2], table[2, 1::2])
    assert table.get()[:, :2].tolist() == [[1, 1], [7, 7], [2, 0], [0, 0]]


@pytest.mark.composed
def test_a_bad_index_spoils_only_what_came_of_it_even_in_a_nested_replay(device):
    x, good, bad = xg.arange(10), np.array([1]), np.array([99])
    inner = xg.capture(lambda index: x[index], good)
    outer = xg.capture(lambda i, j: (inner(i) + 1, inner(j) + 1), good, good)
    with xg.Stream() as stream:
        first, second = outer(bad, good)
    assert second.tolist() == [2]
    for use in (stream.synchronize, first.get):
        with pytest.raises(IndexError, match="99"):
            use()


@pytest.mark.composed
@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
def test_a_decomposition_that_fails_in_a_replay_raises_after_the_writes_before_it(device):
    def step(count, matrix):
        count += 1
        return xg.linalg.svdvals(chain(matrix))

    count, host = xg.zeros(1, "float32"), random((4, 4))
    inner = xg.capture(step, count, random((4, 4), seed=1))
    for replay in (inner, xg.capture(inner, count, host)):
        assert_close(replay(count, host), np.linalg.svdvals(chain(host)))
        with pytest.raises(np.linalg.LinAlgError, match="NaN"):
            replay(count, host * np.nan)
    assert count.tolist() == [4]


def test_an_outer_array_is_not_resized_under_a_replay(device):
    outer = xg.ones(3, "float32")
    replay = xg.capture(lambda: outer + 1)
    with pytest.raises(ValueError, match="a captured step"):
        outer.resize(4)
    del replay
    with pytest.raises(RuntimeError, match="resize an array in place"):
        xg.capture(lambda: outer.resize(4))
    with pytest.raises(RuntimeError, match="resize an array in place"):
        xg.capture(lambda x: x.resize(4), outer)
    assert outer.shape == (3,)
    outer.resize(4)


def test_a_replay_refuses_another_kind_of_container(device):
    xy, yx = collections.namedtuple("xy", "x y"), collections.namedtuple("yx", "y x")
    one, zero = xg.ones(1, "float32"), xg.zeros(1, "float32")
    replay = xg.capture(lambda point: point.x - point.y, xy(one, one))
    assert replay(xy(one, zero)).tolist() == [1]
    for other in (yx(x=one, y=zero), (one, zero), {0: one, 1: zero}):
        with pytest.raises(TypeError, match=f"a xy, so .* with a {type(other).__name__}"):
            replay(other)
    assert xg.capture(lambda pair: pair[0] - pair[1], (one, one))([one, zero]).tolist() == [1]


@dataclasses.dataclass
class Derived:
    x: object
    count: int = 2

    def __post_init__(self):
        self.share, self.twice = 1 / self.count, self.x * 2


def test_a_replay_refuses_another_setting_of_a_container(device):
    one = xg.ones(1, "float32")
    example, halved = Derived(one), Derived(one)
    halved.share, halved.twice = 0.25, example.twice
    replay = xg.capture(lambda state: state.x * state.share + state.twice, example)
    example.x = one * 3
    assert replay(example).tolist() == [3.5]
    for other, name in [(Derived(one), "twice"), (halved, "share")]:
        with pytest.raises(ValueError, match=f"another `{name}` in a Derived"):
            replay(other)
    replay = xg.capture(lambda last: sum(last) / last.maxlen, collections.deque([one], 2))
    assert replay(collections.deque([one * 3], 2)).tolist() == [1.5]
    with pytest.raises(ValueError, match="another `maxlen`"):
        replay(collections.deque([one], 4))
    replay = xg.capture(lambda named: named["a"] + 1, collections.defaultdict(int, a=one))
    with pytest.raises(ValueError, match="another `default_factory`"):
        replay(collections.defaultdict(float, a=one))
    with pytest.raises(TypeError, match="arranged"):
        xg.capture(lambda terms: [k * x for k, x in terms.items()], {1: one})({1.0: one})


def test_a_step_sets_the_shape_of_its_own_arrays_alone(device):
    def fold(x):
        x.shape = (2, 2)
        return x

    x = xg.ones(4, "float32")
    assert xg.capture(lambda x: fold(x + 1), x)(x).tolist() == [[2, 2], [2, 2]]
    with pytest.raises(RuntimeError, match="set an argument's shape"):
        xg.capture(fold, x)
    with pytest.raises(RuntimeError, match="resize an array in place"):
        xg.capture(lambda: x.resize(2, 2))
    assert x.shape == (4,)


def test_a_replay_tells_a_scalar_result_from_an_array(device):
    def bump(total):
        total += 1
        return total

    scalar, array = xg.ones(4, "float32").sum(), xg.zeros((), "float32")
    replay = xg.capture(bump, scalar)
    assert (float(replay(scalar)), float(replay(np.float32(1))), float(scalar)) == (5, 2, 4)
    with pytest.raises(TypeError, match="captured with a scalar result"):
        replay(array)
    xg.capture(bump, xg.array(scalar))(array)
    assert float(array) == 1


def _shifted(xp, a, b):
    b += a * 2
    return a + b


def _scanned(xp, a, b):
    xp.cumsum(a, out=b)
    return a + 1


def _scattered(xp, a, b):
    b[xp.arange(4, -1, -1)] = a[:5]
    return a + 1


@pytest.mark.composed
@pytest.mark.parametrize("step", [_shifted, _scanned, _scattered])
@pytest.mark.parametrize("is_outer", [False, True])
def test_arguments_may_overlap_each_other_and_outer_arrays(device, step, is_outer):
    host = np.arange(40)
    base = xg.asarray(host)
    outer = base[4:12]
    if is_outer:
        replay = xg.capture(lambda a, _: step(xg, a, outer), outer, outer)
    else:
        replay = xg.capture(functools.partial(step, xg), outer, outer)
    for key in [np.s_[4:12], np.s_[2:10], np.s_[16:24], np.s_[5:13], np.s_[11:3:-1], np.s_[6:14]]:
        assert_same(replay(base[key], outer), step(np, host[key], host[4:12]))
        assert_same(base, host)


def test_a_capture_launches_nothing_and_a_replay_only_its_fused_kernels(device):
    x, state = xg.asarray(random(SIZE)), xg.asarray(random(SIZE))
    before, made = launches(device), device._runtime.schedules_made

    def step(x):
        state[...] += chain(x)
        return unfused(state, 2)

    replay = xg.capture(step, x)
    assert launches(device) == before
    for _ in range(10):
        x = replay(x)
    assert launches(device) - before <= 30
    assert device._runtime.schedules_made == made + 1


def test_a_replay_makes_no_python_call_for_each_operation(device):
    def calls(operations):
        def step(x):
            for _ in range(operations):
                x + 1
            return x * 2

        x, events = xg.asarray(random(SIZE)), []
        replay = xg.capture(step, x)
        replay(x).get(), replay(x).get()
        sys.setprofile(lambda frame, event, _: events.append(event))
        try:
            replay(x)
        finally:
            sys.setprofile(None)
        return events.count("call")

    assert calls(500) < calls(1) + 50


def test_a_lack_of_memory_is_raised_by_the_capture_and_by_a_replay_that_writes_nothing(device):
    count, x = xg.zeros(1, "float32"), xg.asarray(random(1 << 16))

    def step(x):
        count[...] += 1
        return unfused(x, 3)

    xg.evaluate(count)
    replay = xg.capture(step, x)
    with xg.Pool(limit=x.nbytes * 3 // 2):
        for call in (functools.partial(xg.capture, step), replay):
            with pytest.raises(xg.OutOfMemoryError):
                call(x)
    assert_same(replay(x), unfused(x.get(), 3))
    assert count.tolist() == [1]


def test_an_array_that_escapes_has_no_values(device):
    def fail(x):
        raise KeyError(x + 1)

    with pytest.raises(KeyError) as caught:
        xg.capture(fail, xg.ones(3))
    with pytest.raises(RuntimeError, match="has no values"):
        caught.value.args[0].get()


def test_a_thread_that_hides_its_error_is_still_refused(device):
    def use(box):
        with contextlib.suppress(RuntimeError):
            box.pop().get()

    def step(x):
        (thread := threading.Thread(target=use, args=([x + 1],))).start()
        thread.join()

    with pytest.raises(RuntimeError, match="give an array to another thread"):
        xg.capture(step, xg.ones(3))


def test_tasks_record_side_by_side_and_a_context_outlives_the_capture(device):
    def step(x):
        tasks = [xg.spawn(unfused, x + n, 30) for n in range(4)]
        return sum(task.result() for task in tasks)

    host = random(SIZE)
    assert_same(xg.capture(step, host)(host), sum(unfused(host + n, 30) for n in range(4)))

    def fail():
        raise KeyError(contextvars.copy_context())

    with pytest.raises(KeyError) as caught:
        xg.capture(fail)
    assert caught.value.args[0].run(lambda: (xg.ones(2) + 1).tolist()) == [2, 2]


def test_a_step_may_make_strided_views_and_compare_views(device):
    def step(xp, x):
        windows = xp.lib.stride_tricks.as_strided(x[1:] + 1, (4, 2), (8, 8))
        return windows.sum(1) + xp.shares_memory(x[::2], x[1::2]) + 2 * xp.shares_memory(x, x[1:])

    host = np.arange(6)
    assert_same(xg.capture(functools.partial(step, xg), host * 0)(host), step(np, host))


@pytest.mark.composed
@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
def test_a_decomposition_needs_no_valid_example(device):
    replay = xg.capture(lambda a: xg.linalg.cholesky(a @ a.T) + 1, np.zeros((3, 3), "float32"))
    host = random((3, 3)) + 4 * np.eye(3, dtype="float32")
    assert_close(replay(host), np.linalg.cholesky(host @ host.T) + 1)


def test_a_launch_that_fails_in_a_hot_replay_loses_no_write_and_repeats_none(device, monkeypatch):
    def step(x):
        x += 1
        x[1:] += x[::-1][1:]
        x[:-1] -= unfused(x, 2)[1:]
        return x * 2

    def fail_once(launch):
        def launching(*args):
            if fuse and not fuse.pop():
                raise OSError("the driver is busy")
            launch(*args)

        return launching

    def plan_step(*args):
        plan = planning.plan_step(*args)
        return plan._replace(launch=plan.launch and fail_once(plan.launch))

    fuse, host = [], random(7)
    monkeypatch.setattr(device._runtime, "plans", {})
    device._runtime.forget_bindings()
    monkeypatch.setattr(cache, "plan_step", plan_step)
    x = xg.asarray(host)
    replay = xg.capture(step, x)
    for good in [None, None, None, 0, 1, 2, 3, 4]:
        fuse[:] = [] if good is None else [False, *[True] * good]
        result = replay(x)
        assert not fuse
        assert_same(result, step(host))
        assert_same(x, host)


@pytest.mark.composed
@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
def test_eigenvalues_may_be_complex_though_those_of_the_example_are_real(device):
    replay = xg.capture(lambda a: abs(xg.linalg.eigvals(a).imag), np.eye(2, dtype="float32"))
    assert_close(replay(np.float32([[0, -2], [2, 0]])), np.float32([2, 2]))


def test_an_interrupted_replay_happens_wholly_or_not_at_all(device):
    def step(x):
        x += 1
        x[1:] += x[::-1][1:]
        return x * 2

    host = np.arange(5)
    replay = xg.capture(step, host)
    for _ in range(20):
        replay(xg.asarray(host))
    step(stepped := host.copy())
    outcomes = set()
    for place in places(TimeoutError):
        x = xg.asarray(host)
        place.run(functools.partial(replay, x))
        outcomes.add(tuple(x.tolist()))
    assert outcomes == {tuple(host), tuple(stepped)}
