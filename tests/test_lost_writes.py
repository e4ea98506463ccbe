"""Writes and numbers that cross to another library arrive as they would with NumPy's arrays."""

import gc
import io
import json
import sqlite3
import statistics
import threading
import weakref
from contextlib import closing

import numpy as np
import pytest
from support import python

import xarrgpu as xg
from xarrgpu._integrations.host_calls import call_with_copies
from xarrgpu._integrations.torch import taking_our_arrays

pytestmark = [pytest.mark.composed, pytest.mark.main_devices]


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex64", "complex128"])
@pytest.mark.parametrize("part", [lambda a: a, lambda a: a.T, lambda a: a[::-1, ::2]])
@pytest.mark.only("cpu")
def test_threads_that_write_to_one_array_keep_each_others_writes(device, dtype, part):
    x, expected = xg.ones((2, 6), dtype), np.ones((2, 6), dtype)
    shared, both = part(x), threading.Barrier(2, timeout=60)
    value = 1 + 2j if "complex" in dtype else 3

    def write(a, k):
        both.wait()
        a[k, 1] = value

    call = write, (shared, 0), {}, "a library"
    (thread := threading.Thread(target=call_with_copies, args=call)).start()
    call_with_copies(write, (shared, 1), {}, "a library")
    thread.join()
    part(expected)[:2, 1] = value
    assert x.tolist() == expected.tolist()


def test_a_write_during_a_call_survives_it(device):
    x = xg.zeros(3, "float32")

    def write(a):
        a[0], x[1] = 1, 2

    call_with_copies(write, (x,), {}, "a library")
    assert x.tolist() == [1, 2, 0]


@pytest.fixture(scope="module")
def holder():
    import numba
    from numba.experimental import jitclass

    @jitclass([("a", numba.float32[:])])
    class Holder:
        def __init__(self, a):
            self.a = a

        def add(self, b):
            self.a[0] += b[1]
            return self.a[1:]

    return Holder


def test_an_array_that_numba_keeps_stays_in_step(device, holder):
    def program(m):
        a, grid = m.ones(2, "float32"), m.ones((2, 2), "float32")
        first, second, column = holder(a), holder(a), holder(grid[:, 1])
        a[1] = 5
        seen = second.a.tolist()
        first.add(a)[0] += 1
        second.add(a)
        column.a[1] = 7
        seen += grid.tolist()
        own = holder(m.zeros(2, "float32"))
        own.add(a)[0] = 3
        own.a[0] += 1
        first.a = b = m.ones(2, "float32")
        first.add(a)
        return seen, a.tolist(), b.tolist(), grid.tolist(), own.a.tolist(), column.a.tolist()

    assert program(xg) == program(np)


def test_a_kept_copy_does_not_hold_its_array(device, holder):
    kept = holder(x := xg.ones(2, "float32"))
    array = weakref.ref(x)
    del x
    gc.collect()
    assert array() is None
    assert kept.a.tolist() == [1, 1]


@pytest.mark.only("cpu")
@pytest.mark.costly
@pytest.mark.filterwarnings("ignore::numba.NumbaPendingDeprecationWarning")
def test_numbas_generators_lists_stencils_and_shared_results(device):
    import numba

    @numba.njit
    def steps(a):
        for k in range(2):
            a[k] = 1
            yield a[k:]
        a[2] = 4

    @numba.njit
    def grow(arrays):
        arrays.append(arrays[0] + 1)
        made = arrays[0] * 2
        return made, made[1:]

    def program(m):
        a, out = m.zeros(3), m.zeros(3)
        seen = [each.tolist() for each in steps(a)]
        whole, rest = grow(arrays := [a])
        rest[0] = 9
        numba.stencil(lambda v: v[-1] + v[1])(a, out=out)
        return seen, [each.tolist() for each in (a, whole, out, *arrays)], arrays[0] is a

    assert program(xg) == program(np)


def test_blas_and_lapack_write_where_they_would_to_numpys_arrays(device):
    from scipy import linalg

    def program(m):
        x, y, grid = m.arange(2, dtype="float32"), m.ones(2, "float32"), m.ones((2, 2), "float32")
        square = m.asfortranarray(4 * m.eye(2, dtype="float32"))
        is_same = linalg.blas.saxpy(x, y, a=2) is y
        apart = linalg.blas.saxpy(x, grid[:, 0])
        scal = linalg.get_blas_funcs("scal", dtype="float32")
        scal(3, x)
        linalg.lapack.spotrf(square, overwrite_a=True)
        return is_same, scal.typecode, [each.tolist() for each in (x, y, grid, apart, square)]

    assert program(xg) == program(np)


@pytest.mark.parametrize("copy", [False, True])
def test_scikit_learn_scales_in_place_on_request(device, copy):
    from sklearn import preprocessing

    def program(m):
        a, b, c = (m.arange(4, dtype="float32").reshape(2, 2) for _ in range(3))
        results = [
            preprocessing.normalize(a, copy=copy),
            preprocessing.MaxAbsScaler(copy=copy).fit_transform(b),
            preprocessing.StandardScaler().fit(c.tolist()).transform(c, copy),
        ]
        return results[0] is a, [each.tolist() for each in (a, b, c, *results)]

    assert program(xg) == program(np)


def in_sqlite(value):
    with closing(sqlite3.connect(":memory:")) as database:
        return database.execute("select ?", (value,)).fetchone()


def from_hdf5(x):
    import h5py

    with h5py.File(io.BytesIO(), "w") as file:
        file["x"] = x
        file["x"][x < 1] = 7
        return file["x"][x != 2].tolist()


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "use",
    [
        lambda x: json.dumps([x.mean(), x.max() > 0], default=str),
        lambda x: json.dumps([x.mean()], default=repr, indent=1),
        lambda x: in_sqlite(x.mean()),
        lambda x: statistics.mean([x.mean(), x.max()]),
        lambda x: statistics.variance([x.mean(), x.max()]),
        from_hdf5,
    ],
)
def test_numbers_are_read_and_stored_as_numpys(device, use):
    assert use(xg.arange(4.0)) == use(np.arange(4.0))


def test_torchs_asarray_is_given_a_tensor(device):
    asarray = taking_our_arrays(lambda *a, **k: (a, k), lambda x, **k: (x.tolist(), k["dtype"]))
    assert asarray(xg.arange(2), dtype="f") == ((([0, 1], "f"),), {"dtype": "f"})
    assert asarray(b"ab") == ((b"ab",), {})


SCRIPT = """
import pickle, sys
import numpy as np
real = sys.modules["numpy"]
host, records, raw = real.zeros(2), np.zeros(2, [("a", "f8")]), bytearray(2)
for convert, source in (np.asarray, host), (np.ascontiguousarray, raw), (np.require, records["a"]):
    convert(source)[0] = 1
np.asarray(host[1:], float)[0] = 2
print(host, records, raw)
match np.ones(2).sum():
    case float():
        print(pickle.loads(pickle.dumps(np.asarray)) is np.asarray)
copies = np.array(host), np.asarray(host, "f4"), np.asarray(real.ones(2)), np.asarray([1])
print({type(each).__module__.partition(".")[0] for each in copies})
"""


def test_a_script_writes_through_asarray(tmp_path):
    (script := tmp_path / "main.py").write_text(SCRIPT)
    ours = python("-m", "xarrgpu", "run", "--device", "cpu", str(script))
    assert (ours.returncode, ours.stderr) == (0, "")
    assert ours.stdout == python(str(script)).stdout.replace("numpy", "xarrgpu")
