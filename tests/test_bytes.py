"""An array's memory as bytes, and data in a foreign byte order."""

import array
import copy  # noqa: F401
import hashlib
import io
import pickle
import struct
import sys

import numpy as np
import pytest
from support import DTYPES, assert_same, random

import xarrgpu as xg

pytestmark = pytest.mark.composed

SWAPPED = np.dtype("u2").newbyteorder()
DATA = np.array([[3, 1], [2, 260]], SWAPPED)


@pytest.mark.parametrize("dtype", DTYPES)
def test_bytes_are_the_memory(device, dtype):
    host = random((3, 4), dtype)
    x = xg.asarray(host)
    for view in (lambda a: a, lambda a: a[0], lambda a: a.T, lambda a: a[::-2], lambda a: a[:0]):
        assert bytes(view(x)) == bytes(view(host))
    assert int.from_bytes(x[0]) == int.from_bytes(host[0].tobytes())


@pytest.mark.parametrize("dtype", ["int16", "uint8", "float32"])
def test_bytes_of_one_element(device, dtype):
    host = np.array([3], dtype)
    for view in (lambda a: a, lambda a: a[0], lambda a: a[0, ...]):
        assert bytes(view(xg.asarray(host))) == bytes(view(host))


@pytest.mark.parametrize(
    "use",
    [
        lambda a: io.BytesIO().write(a),
        lambda a: b"".join([a]),
        lambda a: hashlib.sha256(a),
        lambda a: struct.unpack("2h", a),
        lambda a: struct.pack_into("h", a, 0, 1),
        lambda a: io.BytesIO(b"abcd").readinto(a),
        lambda a: array.array("h").frombytes(a),
        memoryview,
    ],
)
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="arrays have buffers")
def test_what_needs_a_buffer_raises(device, use):
    with pytest.raises(TypeError):
        use(xg.asarray([1, 2], "int16"))


def test_what_takes_numbers_gets_them(device):
    x = xg.asarray([1, 300], "int16")
    assert array.array("h", x).tobytes() == struct.pack("2h", *x) == bytes(x)


def saved(xp, a, save="save"):
    file = io.BytesIO()
    getattr(xp, save)(file, a)
    file.seek(0)
    return file


READERS = {
    "fromfile": lambda xp, path: xp.fromfile(path, SWAPPED),
    "frombuffer": lambda xp, path: xp.frombuffer(path.read_bytes(), SWAPPED),
    "load": lambda xp, path: xp.load(saved(np, DATA)),
    "npz": lambda xp, path: xp.load(saved(np, DATA, "savez"))["arr_0"],
    "loadtxt": lambda xp, path: xp.loadtxt(["3 1", "2 260"], SWAPPED),
    "genfromtxt": lambda xp, path: xp.genfromtxt(["3 1", "2 260"], SWAPPED),
    "fromiter": lambda xp, path: xp.fromiter(iter([3, 1, 2, 260]), SWAPPED),
    "list": lambda xp, path: xp.array(DATA.tolist(), SWAPPED),
    "cast": lambda xp, path: xp.asarray(DATA.astype("u4"), SWAPPED),
}


@pytest.mark.parametrize("name", READERS)
def test_data_is_written_back_as_it_was_read(device, tmp_path, name):
    path = tmp_path / "raw"
    DATA.tofile(path)
    data, model = READERS[name](xg, path), READERS[name](np, path)
    data.tofile(path)
    assert path.read_bytes() == data.tobytes() == DATA.tobytes()
    assert saved(xg, data).read() == saved(np, model).read()
    assert_same(data.view("u1"), model.view("u1"))
    assert_same(data.byteswap(), model.byteswap())
    root = xg.sqrt(data) + xg.ones(1, "float32")
    assert root.device is device
    assert_same(root, np.sqrt(model) + 1)
    assert xg.zeros(2, data.dtype).dtype == SWAPPED


UPLOADS = {
    "asarray": lambda: xg.asarray(DATA),
    "with its type": lambda: xg.array(object=DATA, dtype=SWAPPED),
    "load": lambda: xg.load(saved(np, DATA), device=xg.Device()),
    "loadtxt": lambda: xg.loadtxt(["3 1", "2 260"], SWAPPED, device=xg.Device()),
    "frombuffer": lambda: xg.frombuffer(DATA.tobytes(), SWAPPED, device=xg.Device()).reshape(2, 2),
}


@pytest.mark.parametrize("name", UPLOADS)
def test_an_upload_is_written_as_it_was_read(device, tmp_path, name):
    x = UPLOADS[name]()
    assert (x.device, x.dtype, x.tolist()) == (device, SWAPPED, DATA.tolist())
    assert saved(xg, x).read() == saved(np, x).read() == saved(np, DATA).read()
    assert np.load(saved(xg, x, "savez"))["arr_0"].dtype == SWAPPED
    x.tofile(path := tmp_path / "raw")
    assert path.read_bytes() == bytes(x) == bytearray(x) == DATA.tobytes()
    with pytest.raises(TypeError, match="byte order"):
        x.view("u1")
    assert all(SWAPPED.str in repr(each) for each in (x, xg.tile(x, 1000)))


def test_a_cast_shares_memory_only_if_it_keeps_the_byte_order(device):
    x, plain = xg.asarray(DATA), xg.ones(2, "u2")
    assert x.astype(SWAPPED, copy=False) is x.byteswap(inplace=True) is x
    assert x.tobytes() == DATA.byteswap().tobytes()
    plain.astype(SWAPPED, copy=False)[0] = 5
    assert plain.tobytes() == np.ones(2, "u2").tobytes()


STEPS = """a[0]; a[a > 1]; a[[1]]; a[0, 0]; a.T; a.mT; a.real; a.copy(); copy.copy(a); a.view()
a.ravel(); a.flatten(); a.reshape(4); a.transpose(); a.swapaxes(0, 1); a.diagonal(); a.repeat(2)
a.take([0]); a.compress([True]); a.squeeze(); a + 1; a.sum(0); a.argsort(); a.astype('u2')
a.astype('u2', copy=False); a.astype('f4'); xp.asarray(a); xp.asarray(a, 'u2'); xp.array(a)
xp.copy(a); xp.sort(a); xp.roll(a, 1); xp.tile(a, 2); xp.pad(a, 1); xp.flip(a); xp.unique(a)
xp.unique(a, True)[1]; xp.delete(a, 0); xp.insert(a, 0, 1); xp.resize(a, 3); xp.zeros_like(a)
xp.zeros_like(a, 'u2'); xp.extract(a > 1, a); xp.compress([True], a); xp.fft.fftshift(a)
xp.split(a, 2)[1]; xp.atleast_3d(a); xp.diag(a[0]); xp.meshgrid(a[0], [1])[0]; xp.diff(a)
xp.einsum('ji', a); xp.einsum('ij->i', a); xp.concatenate([a, a]); xp.astype(a, 'u2')
xp.take(a, [0], out=xp.zeros(1, 'u2')); list(a)[0]
xp.take_along_axis(a, a.argsort(), 1); xp.ascontiguousarray(a.T); xp.where(a > 1, a, a)
a.astype(a.dtype); (a + 1).astype(a.dtype); (a / 2).astype(a.dtype.str); xp.astype(a + 1, a.dtype)
a.astype(a.dtype.newbyteorder('=')); xp.array(a, a.dtype); xp.ones(2, a.dtype); a.view(a.dtype)
xp.frombuffer(a.tobytes(), a.dtype); a.byteswap(); xp.setdiff1d(a, [1]); xp.unique_counts(a)[0]
xp.unique_counts(a)[1]; xp.random.permutation(a[:1]); xp.random.choice(a[0, :1], 2); a[0, 0, ...]
xp.random.default_rng().permuted(a[0, :1]); np.asarray(a); np.array(a.T); np.asarray(a, 'u2')
pickle.loads(pickle.dumps(a, 4)); pickle.loads(pickle.dumps(a, 5)); a.sum().astype(a.dtype)"""


@pytest.mark.parametrize("step", STEPS.replace("\n", "; ").split("; "))
@pytest.mark.parametrize("is_uploaded", [False, True])
def test_bytes_are_numpys_after_any_step(device, step, is_uploaded):
    a = xg.asarray(DATA) if is_uploaded else DATA.copy()
    got = eval(step, {**globals(), "xp": xg, "a": a})
    expected = eval(step, {**globals(), "xp": np, "a": DATA.copy()})
    assert (got.dtype, got.tolist()) == (expected.dtype, expected.tolist())
    assert got.tobytes() == expected.tobytes()


def test_an_upload_computes_like_any_array(device):
    def work(x, plain):
        x[0] = plain[1]
        x += plain
        plain *= x
        x[plain > 20] = 7
        x[x > 6] += x[x > 6]
        plain[x % 2] = 5
        return [x, plain, x @ plain, plain - x, x[plain > 5], pickle.loads(pickle.dumps(x))]

    native = DATA.astype("u2")
    got, expected = work(xg.asarray(DATA), xg.asarray(native)), work(DATA.copy(), native)
    assert [each.tolist() for each in got] == [each.tolist() for each in expected]
    x = xg.asarray(np.arange(1 << 17, dtype=">i8"))
    assert x.__dask_tokenize__() == (x + 0).__dask_tokenize__()
    assert xg.elementwise(lambda v: v + 1)(x)[5] == 6


def test_a_foreign_type_with_a_device_gives_a_device_array(device):
    plain = xg.ones(2, "u2")
    for x in (
        xg.ones(2, SWAPPED, device=device),
        xg.asarray(plain, SWAPPED),
        xg.array(plain, SWAPPED, copy=None, ndmin=2),
        xg.concatenate([plain[:1], plain[1:]], dtype=SWAPPED),
    ):
        assert (x.device, x.tobytes()) == (device, np.ones(2, SWAPPED).tobytes())
        x += 1
    assert_same(plain, np.ones(2, "u2"))
    with pytest.raises(TypeError, match="byte order"):
        plain.view(SWAPPED)
