"""NumPy's functions on device arrays, and the route through the host for those that we lack."""

import pickle

import numpy as np
import pytest
import variants
from support import assert_close, assert_same, random

import xarrgpu as xg
from xarrgpu._functions import fallback

pytestmark = pytest.mark.composed

HOST = random((4, 4))
either_spelling = pytest.mark.parametrize("xp", [np, xg], ids=["numpy", "xarrgpu"])


def warns(name=None):
    return pytest.warns(xg.HostFallbackWarning, match=name)


def through_host(function, *args, **options):
    with warns():
        return fallback.call_on_host(f"call {len(fallback._announced)}", function, args, options)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sin(x),
        lambda x: HOST - x,
        lambda x: np.concatenate([x, HOST]),
        lambda x: np.sum(a=x),
        lambda x: np.flip(m=x, axis=0),
        lambda x: np.zeros(3, like=x),
        lambda x: np.asarray([1, 2], like=x),
        lambda x: np.add.reduce(x, axis=1),
        lambda x: np.add.accumulate(x),
        lambda x: np.multiply.outer(x[0], HOST[0]),
        lambda x: np.modf(x)[1],
        lambda x: np.matmul(x, HOST),
        lambda x: HOST @ x,
        lambda x: np.vecdot(x, x, axis=0),
        lambda x: np.linalg.norm(x),
        lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 3),
    ],
)
def test_numpys_functions_stay_on_the_device(device, call):
    x = xg.asarray(HOST)
    with variants.device("cpu-numba"):
        result = call(x)
    assert result.device is device
    assert_close(result, call(HOST))


@pytest.mark.only("cpu", "cuda")
def test_numpys_fft_stays_on_the_device(device):
    result = np.fft.fft(xg.asarray(HOST))
    assert result.device is device
    assert_close(result, np.fft.fft(HOST))


def test_numpys_ufuncs_write_to_outputs_on_either_side(device):
    x, host = xg.asarray(HOST), HOST.copy()
    assert np.add(host, 1, out=x, where=HOST > 0) is x
    assert_same(x, np.where(HOST > 0, HOST + 1, HOST))
    host -= x
    assert_same(host, HOST - x.get())
    np.copyto(host, x)
    assert_same(x, host)
    counts = np.zeros(2)
    with warns(r"add\.at"):
        np.add.at(counts, xg.asarray([1, 1]), 1)
    assert counts.tolist() == [0, 2]
    with warns("put"):
        np.put(counts, xg.asarray([0]), 5)
    assert counts.tolist() == [5, 2]


def test_foreign_arrays_get_their_turn(device):
    class Foreign:
        def __array_ufunc__(self, *args, **options):
            return "foreign"

        __array_function__ = __array_ufunc__

    x = xg.ones(2)
    assert np.add(x, Foreign()) == np.add(x, x, out=Foreign()) == "foreign"
    assert np.concatenate([x, Foreign()]) == "foreign"


def test_our_functions_take_numpys_names_and_like(device):
    x = xg.asarray(HOST)
    assert_same(xg.flip(m=x, axis=1), HOST[:, ::-1])
    with variants.device("cpu-numba"):
        assert xg.ones(2, like=x).device is device
    with pytest.raises(TypeError, match="colour"):
        xg.flip(x, colour=1)


@either_spelling
def test_a_missing_function_warns_once_at_the_callers_line(device, xp):
    x = xg.asarray(HOST[0])
    with variants.device("cpu-numba"):
        with warns("polyder") as caught:
            slope = xp.polyder(p=x, m=2)
        assert xp.polyder(x).device is device
    assert [each.filename for each in caught] == [__file__]
    assert_same(slope, np.polyder(HOST[0], 2))


@either_spelling
def test_submodules_go_through_the_host(device, xp):
    with warns("sqrt"):
        assert_same(xp.emath.sqrt(xg.asarray(HOST)), np.emath.sqrt(HOST))


@either_spelling
def test_a_refused_option_goes_through_the_host(device, xp):
    x = xg.asarray(HOST)
    with warns("pad"):
        padded = xp.pad(x, 1, lambda line, *_: line.__setitem__(0, 5))
    assert_same(padded, np.pad(HOST, 1, lambda line, *_: line.__setitem__(0, 5)))


def test_a_missing_ufunc_with_outputs_and_methods(device):
    halve = np.frompyfunc(lambda value: value / 2, 1, 1)
    x, out = xg.asarray(HOST), xg.zeros((4, 8), "float32")[:, ::2]
    with warns():
        assert halve(x).dtype == object
    assert halve(x, out, casting="unsafe") is out
    assert_same(out, HOST / 2)
    with warns(r"\.at"):
        halve.at(x, [0, 0])
    assert_same(x[0], HOST[0] / 4)


def test_nested_arguments_and_results(device):
    x = xg.asarray(HOST + HOST.T)

    def function(nest, again):
        assert nest["a"][0] is again
        assert type(nest["a"][1]) is np.float32
        return np.linalg.eigh(again), [again.sum(), again.astype(str), 3]

    pair, (total, words, number) = through_host(function, {"a": [x, x[0, 0]]}, again=x)
    assert pair.eigenvalues.device is total.device is device
    assert xg.isscalar(total)
    assert (type(words), type(number)) == (np.ndarray, int)


def test_no_write_is_lost(device):
    x = xg.asarray(HOST)
    earlier = x + 0
    through_host(lambda a: a.fill(-0.0), x[::2])
    assert_same(x[2], np.full(4, -0.0, "float32"))
    assert_same(earlier, HOST)
    through_host(lambda a: a[::-1, 1], x)[0] = 7
    assert x[3, 1] == 7
    for view in (through_host(lambda a: a[0], x[:, ::2]), through_host(np.ma.asarray, x)):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        through_host(lambda a: a.fill(0), xg.broadcast_to(x, (2, 4, 4)))
    with warns("nditer"), pytest.raises(ValueError, match="read-only"):
        xg.nditer(x, op_flags=["readwrite"])


def test_a_function_of_no_arrays_just_uploads(device):
    assert xg.fromstring("1 2", "int32", sep=" ").device is device
    assert xg.fromstring("1 2", "int32", sep=" ", device="cpu").backend == "cpu"
    assert pickle.loads(pickle.dumps(xg.polyder))([1, 2, 3]).device is device


def test_numpys_host_objects(device):
    x = xg.asarray([1, 2, 3])
    with warns("vectorize"):
        assert_same(xg.vectorize(lambda a, device: a + device)(x, device=1), [2, 3, 4])
    assert dict(xg.ndenumerate(x)) == {(0,): 1, (1,): 2, (2,): 3}
    with warns("nditer"):
        assert sum(xg.nditer(x)) == 6
    assert xg.polynomial.Polynomial(x)(2) == 17
    with warns("polynomial.polynomial.polyder"):
        assert xg.polynomial.polynomial.polyder(x).tolist() == [2, 6]
    assert xg.ma.masked_less(x, 2).mean() == 2.5


def test_only_numpys_public_names_are_forwarded():
    for name in ("nonsense", "float", "_core", "__config__", "__wrapped__"):
        assert not hasattr(xg, name)
    with pytest.raises(AttributeError, match="'xarrgpu' has no attribute 'nonsense'"):
        _ = xg.nonsense
