"""A ufunc's options, attributes and outer product."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import variants
from support import assert_same, check, check_error, launches, random

import xarrgpu as xg
from xarrgpu._functions.ufunc import BY_NUMPY_UFUNC

pytestmark = pytest.mark.composed

A, B, MASK = random((3, 4)), random((3, 4), seed=1), random((3, 4), "bool")
WHOLE = np.array([7, -3, 0, 12], "int32")


def test_every_elementwise_ufunc_of_numpy_is_there():
    for name in np.__all__:
        theirs = vars(np).get(name)
        if isinstance(theirs, np.ufunc) and theirs.signature is None and name != "isnat":
            ours = getattr(xg, name)
            assert ours is BY_NUMPY_UFUNC[theirs]
            assert isinstance(ours, xg.ufunc)
            for attribute in ("__name__", "nin", "nout", "nargs", "identity", "signature"):
                assert getattr(ours, attribute) == getattr(theirs, attribute)
            assert pickle.loads(pickle.dumps(ours)) is ours is copy.deepcopy(ours)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, a, b, m: xp.add(a, 1, b),
        lambda xp, a, b, m: xp.add(1, a[0], out=(b,)),
        lambda xp, a, b, m: xp.add(a, b, out=(None,)),
        lambda xp, a, b, m: xp.subtract(a[::-1], a, out=a),
        lambda xp, a, b, m: xp.divide(a, b, out=a, where=m),
        lambda xp, a, b, m: xp.negative(a[::-1], out=a, where=m[0]),
        lambda xp, a, b, m: xp.add(2, 3, out=b[1:], where=[1, 0, 0, 1]),
        lambda xp, a, b, m: xp.add(a, b, out=b, where=False),
        lambda xp, a, b, m: xp.less(a, b, out=m, where=m),
        lambda xp, a, b, m: xp.divmod(a, b, out=(b, a)),
        lambda xp, a, b, m: xp.divmod(a, 0.5, a, b, where=m),
        lambda xp, a, b, m: xp.modf(a[0], out=(None, b)),
        lambda xp, a, b, m: xp.frexp(a, b),
        lambda xp, a, b, m: xp.frexp(a[0], np.zeros(b.shape, b.dtype))[1],
        lambda xp, a, b, m: divmod(np.float32(3), a),
        lambda xp, a, b, m: xp.multiply(a, 9, dtype="int32", casting="unsafe", subok=False),
        lambda xp, a, b, m: xp.multiply(a, 9, out=m, casting="unsafe"),
        lambda xp, a, b, m: xp.clip(a, -0.5, b, a),
        lambda xp, a, b, m: xp.clip(a, a_min=-0.5, a_max=0.5, out=b, where=m),
        lambda xp, a, b, m: (xp.clip(a, max=0.25), xp.clip(a, min=b), xp.clip(a)),
        lambda xp, a, b, m: xp.subtract.outer(a, b[0]),
        lambda xp, a, b, m: xp.multiply.outer(a[:, 0], [1, 2, 3, 4], out=b, where=m),
        lambda xp, a, b, m: xp.divmod.outer(a[0], b[0]),
        lambda xp, a, b, m: xp.where(m),
    ],
)
def test_outputs_masks_and_casting(device, call):
    check(call, A, B, MASK)


def test_methods(device):
    def methods(xp, a):
        xp.add.at(a, [0, 0, 2], 5)
        return (
            xp.add.reduce(a, 0, keepdims=True),
            xp.maximum.reduce(a, initial=20),
            xp.add.accumulate(a),
        )

    check(methods, WHOLE)
    with pytest.raises(NotImplementedError, match="two results"):
        xg.divmod.reduce(xg.asarray(WHOLE))


@pytest.mark.only("cpu")
def test_methods_without_a_device_form_go_through_the_host(device):
    with pytest.warns(xg.HostFallbackWarning, match=r"subtract\.reduce"):
        check(lambda xp, a: xp.subtract.reduce(a), random(2000))
    counts = np.zeros(2)
    with pytest.warns(xg.HostFallbackWarning, match=r"add\.at"):
        xg.add.at(counts, xg.asarray([1, 1]), 1)
    assert counts.tolist() == [0, 2]


def test_a_run_of_masked_updates_is_one_kernel(device):
    x, mask = xg.asarray(A), xg.asarray(MASK)
    before = launches(device)
    assert xg.add(x, 1, out=x, where=mask) is x
    assert xg.clip(x, 0.5, 1, out=x) is x
    assert xg.square(x, x) is x
    assert xg.sqrt(x, out=x, where=x > 0.5) is x
    xg.evaluate(x)
    assert launches(device) == before + 1


def test_a_masked_copy_leaves_its_pending_source_as_it_was(device):
    def steps(xp, a, mask):
        source = a + 1
        xp.copyto(a, source, where=mask)
        return source

    check(steps, A, MASK)


def test_a_numpy_array_as_out_gets_the_result(device):
    x = xg.asarray(A)
    for options in ({}, {"where": MASK}):
        ours, theirs = np.full((2, 3, 4), 0.1), np.full((2, 3, 4), 0.1)
        assert xg.add(x, 1, out=ours, **options) is ours
        assert_same(ours, np.add(A, 1, out=theirs, **options))
    ours.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        xg.add(x, 1, out=ours)


@pytest.mark.only("cpu")
def test_layouts(device):
    for order, turned in itertools.product("CFAK", (False, True)):
        hosts = (A.T, B.T if turned else B.T.copy())
        assert (
            xg.add(*map(xg.asarray, hosts), order=order).strides
            == np.add(*hosts, order=order).strides
        )
    assert xg.negative(xg.asarray(A[0]), where=MASK).shape == MASK.shape


@pytest.mark.only("cpu")
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("casting", ["no", "equiv", "safe", "same_kind", "unsafe"])
def test_casting_rules(device, casting):
    types = ["int32", "float32", "float64", "complex64"]
    for source, target, dtype, other in itertools.product(types, types, [None, *types], (2, 2.5)):

        def call(xp, a, out, dtype=dtype, other=other):
            return xp.add(a, other, out=out, dtype=dtype, casting=casting)

        hosts = WHOLE.astype(source), np.zeros(4, target)
        try:
            call(np, *map(np.copy, hosts))
        except TypeError:
            check_error(call, *hosts)
        else:
            check(call, *hosts)


@pytest.mark.only("cpu")
def test_negative_exponents_that_are_never_used(device):
    check(lambda xp, a: (a[:0] ** -1, xp.power(a, a, out=a * 0, where=a >= 0)), WHOLE)


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda xp, a: xp.add(a, a, a, a), "operands"),
        (lambda xp, a: xp.add(a, a, a, out=a), "both"),
        (lambda xp, a: xp.add(a, a, out=(a, a)), "each result"),
        (lambda xp, a: xp.divmod(a, a, out=a), "tuple"),
        (lambda xp, a: xp.add(a, a, axis=0), "axis"),
        (lambda xp, a: xp.add(a, a, out=a, where=a), "boolean"),
        (lambda xp, a: xp.add(a, a, out=a, where=MASK), "broadcast"),
        (lambda xp, a: xp.add(a, a, out=a[:2]), "broadcast"),
        (lambda xp, a: xp.add(a, a, out=xp.broadcast_to(a, 4)), "read-only"),
        (lambda xp, a: xp.add(a, a, order="X"), "order"),
        (lambda xp, a: xp.add(a, a, casting="any"), "casting"),
        (lambda xp, a: xp.divmod(a, 2, out=(a, a > 0)), "int32 to bool"),
        (lambda xp, a: xp.sin.outer(a, a), "binary"),
        (lambda xp, a: xp.where(a, a), "both or neither"),
        (lambda xp, a: xp.clip(a, a_min=0, a_max=1, min=0), "twice"),
    ],
)
def test_errors_change_nothing(device, call, message):
    check_error(call, WHOLE, match=message)


@pytest.mark.only("cpu")
def test_a_lost_imaginary_part_is_reported_at_the_users_line(device):
    z, x = xg.asarray([1j]), xg.zeros(1)
    for lose in (
        lambda: z.astype(float),
        lambda: x.__setitem__(..., z),
        lambda: xg.add(z, 1, out=x, casting="unsafe"),
    ):
        with pytest.warns(np.exceptions.ComplexWarning) as caught:
            lose()
        assert caught[0].filename == __file__


@pytest.mark.only("cpu")
def test_work_is_done_on_the_device_of_the_arrays(device):
    other = variants.device("cpu-numba")
    x = xg.astype(xg.asarray(WHOLE), "float32", device=other)
    assert_same(x, WHOLE.astype("float32"))
    results = [x, xg.add([1], 2, out=x[:1], where=[True]), xg.add.outer([1], x), xg.clip(1, x, 3)]
    results += [
        xg.isclose([1], x),
        xg.select([[True]], [x]),
        xg.polyval(x, [1]),
        xg.packbits(x > 0),
    ]
    assert {result.device for result in results} == {other}
    with pytest.raises(ValueError, match="two devices"):
        xg.add(x, 1, out=xg.zeros(4))
