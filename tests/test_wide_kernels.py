"""Long formulas are one kernel, whose code stays small."""

import numpy as np
import pytest
import tiering
from support import assert_same, check, launches, random

import xarrgpu as xg
from xarrgpu._backends.cuda_targets import argument_bytes
from xarrgpu._kernels import host_nests, map_shapes
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_strides import packed_strides
from xarrgpu._kernels.evaluation_order import evaluation_order, most_alive
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.map_shapes import SPECIAL_SIZE, group_shape
from xarrgpu._kernels.program import LEAVES, Builder

FLOAT32 = np.dtype("float32")
on_gpu_shapes = pytest.mark.only("opencl-gpu-shaped", "cuda")


def chain_of(operation, length):
    builder = Builder()
    value = builder.add(ops.LOAD, FLOAT32, 0)
    for _ in range(length):
        value = builder.add(operation, FLOAT32, value)
    return builder.finish(value)


@pytest.mark.parametrize(("length", "copies"), [(3, 3), (40, 1)])
def test_a_function_that_is_used_often_is_compiled_once(length, copies):
    renderer = Renderer()
    lines = renderer.statements(chain_of(ops.SIN, length))
    assert "\n".join([*lines, renderer.helpers()]).count("sin(") == copies


@on_gpu_shapes
def test_a_called_function_has_the_bits_of_an_inlined_one(device):
    fused = apart = xg.asarray(random(300))
    for _ in range(6):
        apart = xg.sin(apart)
        xg.evaluate(apart)
    before = launches(device)
    for _ in range(6):
        fused = xg.sin(fused)
    xg.evaluate(fused)
    assert launches(device) == before + 1
    assert_same(fused, apart.get())


def test_terms_that_are_written_early_are_computed_when_needed():
    builder = Builder()
    total = x = builder.add(ops.LOAD, FLOAT32, 0)
    factors = [builder.add(ops.SCALAR, FLOAT32, k) for k in range(40)]
    for term in [builder.add(ops.DIVIDE, FLOAT32, x, factor) for factor in factors]:
        total = builder.add(ops.ADD, FLOAT32, total, term)
    program = builder.finish(total)
    nodes, order = program.nodes, [*evaluation_order(program)]
    operands = [[] if node.operation in LEAVES else node.args for node in nodes]
    assert sorted(order) == [*range(len(nodes))]
    assert all(order.index(arg) < order.index(n) for n in order for arg in operands[n])
    computed = [[arg for arg in own if operands[arg]] for own in operands]
    assert (most_alive(range(len(nodes)), computed), most_alive(order, computed)) == (40, 2)


@pytest.mark.parametrize(
    ("length", "side", "pitch", "shape"),
    [
        (1, 1024, 1024, (4, 1)),
        (200, 1024, 1024, (2, 1)),
        (1000, 1024, 1024, (1, 1)),
        (1, 1024, 0, (4, 1)),
        (1, 1024, 1026, (1, 4)),
        (200, 1024, 1026, (1, 2)),
        (1, 256, 258, (1, 1)),
        (1, 16, 0, (1, 1)),
    ],
)
def test_what_a_thread_takes(length, side, pitch, shape):
    geometry = Geometry((side, side), [(pitch, 1), (side, 1)], (0, 1))
    assert group_shape(chain_of(ops.SQUARE, length), geometry) == shape


def test_operands_with_the_same_strides_pass_them_once():
    few, many = (Geometry((4, 4), [(6, 1), (1, 4)] * count, (0, 1)) for count in (1, 9))
    assert packed_strides(many, False) == packed_strides(few, False)


@on_gpu_shapes
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_threads_that_take_several_single_positions(device, dtype, monkeypatch):
    monkeypatch.setattr(map_shapes, "CROWDED_SIZE", SPECIAL_SIZE)

    def updated(xp, a, b, column):
        a[1:, 2:] += b[:-1, 1:-1] - b[1:, :-2] + b[:0:-1, 2:] + column[1:]

    # The last group has threads with each count of positions.
    for rows in (130, 133):
        shape = rows, 133
        check(updated, random(shape, dtype), random(shape, dtype, 1), random((rows, 1), dtype))


def test_the_room_for_a_cuda_kernels_arguments():
    assert argument_bytes(90, (12, 1), 12010) > 32000
    for target, compiler, driver in [
        (61, (12, 9), 13000),
        (90, (12, 0), 13000),
        (90, (12, 9), 12000),
    ]:
        assert argument_bytes(target, compiler, driver) == 4096


def launches_for(device, function, *hosts):
    """Check the bits, and count the kernels."""
    arrays = [*map(xg.array, hosts)]
    xg.evaluate(*arrays)
    before = launches(device)
    xg.evaluate(result := function(xg, *arrays))
    count = launches(device) - before
    assert_same(result, function(np, *map(np.copy, hosts)))
    return count


def horner(xp, x, degree=500):
    y = x * 0.5
    for k in range(degree):
        y = y * x + k / degree
    return y


def horner_in_place(xp, x):
    y = x * 0.5
    for k in range(500):
        y *= x
        y += k / 500
    return y


def only_constants(xp, y):
    for k in range(500):
        y = y * 0.999 + k
    return y


def shared_terms(xp, x):
    terms, choices = [x, xp.sqrt(abs(x))], np.random.default_rng(0).integers(1, 9, (330, 2))
    for k, (a, b) in enumerate(choices.tolist()):
        left, right = terms[-a % len(terms)], terms[-b % len(terms)]
        terms.append(terms[-1] * (k / 660) + (xp.minimum(left, right) if a < 5 else x))
    return terms[-1]


@pytest.mark.only("cpu", "cuda")
@pytest.mark.parametrize("formula", [horner, horner_in_place, only_constants, shared_terms])
def test_a_thousand_operations_are_one_kernel(device, formula):
    if device._driver.traits.argument_bytes <= 4096:
        pytest.skip("its constants need the arguments of CUDA 12.1")
    assert launches_for(device, formula, np.linspace(-1, 1, 300)) == 1


@pytest.mark.only("opencl-weak")
def test_a_weak_device_takes_as_many_constants_as_fit(device):
    x = np.linspace(-1, 1, 300, dtype="float32")
    assert launches_for(device, lambda xp, x: horner(xp, x, 60), x) == 1
    assert launches_for(device, lambda xp, x: horner(xp, x, 110), x) == 2


@pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
def test_a_stencil_of_many_points_is_one_kernel(device):
    def box(xp, a):
        return sum(a[i : i + 30, j : j + 30] for i in range(4) for j in range(5))

    assert launches_for(device, box, random((34, 34))) == 1


@pytest.mark.only("cpu")
@pytest.mark.parametrize("variables", [1, 2])
def test_an_endless_formula_repeats_its_schedules(device, variables):
    x, y = xg.asarray(np.ones(8)), xg.asarray(np.ones(8))
    made = []
    for _ in range(2):
        for _ in range(2000):
            x = x * 0.5 + 1
            y = y - x if variables > 1 else y
        made.append(device._runtime.schedules_made)
    assert made[0] == made[1]


@pytest.mark.only("cpu")
def test_a_slow_counter_beside_a_loop_makes_no_new_tapes(device):
    x, clock = xg.asarray(np.ones(8)), xg.asarray(np.ones(8))
    before = device._runtime.schedules_made
    for _ in range(200):
        clock = clock + 1
        for _ in range(32):
            x *= 0.5
            x += 1
    assert device._runtime.schedules_made - before < 10


@pytest.mark.only("cpu")
def test_an_inner_loop_is_cut_alike_in_each_turn_of_the_outer(device):
    def updates(xp, c, a):
        for i in range(len(c)):
            c[i] *= 0.5
            for k in range(50):
                c[i] += a[k] * 0.25 - 1

    before = device._runtime.schedules_made
    check(updates, random((40, 8)), random((50, 8)))
    assert device._runtime.schedules_made - before <= 4


@pytest.mark.only("cpu")
@pytest.mark.parametrize("size", [5, 301, 3000])
def test_a_long_nest_that_calls_numpy_has_its_bits(device, size):
    def formula(xp, x):
        return xp.exp(horner(xp, xp.sin(x), 100) / 100) + horner(xp, x, 20)

    with tiering.on("llvm"):
        before = host_nests._kernel.cache_info()
        check(formula, np.linspace(-1, 1, size))
        after = host_nests._kernel.cache_info()
    assert after.hits + after.misses > before.hits + before.misses


@pytest.mark.only("cpu")
@pytest.mark.parametrize("start", [xg.positive, xg.sqrt], ids=["periodic", "after a prologue"])
def test_a_list_of_states_holds_no_long_copies(device, start):
    x = xg.asarray(np.ones(300))
    states = [x if start is xg.positive else start(x)]
    for _ in range(250):
        states.append(states[-1] * 0.5 + 1)
    xg.evaluate(states[-1])
    deferred = [each._buffer.deferred for each in states]
    assert sum(len(each.code.program.nodes) for each in deferred if each) < 3000
    assert_same(states[100], np.full(300, 2.0))


@pytest.mark.only("cpu")
def test_names_for_a_formulas_terms_do_not_split_it(device):
    kept = []

    def formula(xp, x):
        terms = [xp.sqrt(abs(x))]
        for k in range(70):
            terms.append(terms[-1] * x + k)
        kept.append(terms)
        return terms[-1]

    assert launches_for(device, formula, np.linspace(-1, 1, 300)) == 1
