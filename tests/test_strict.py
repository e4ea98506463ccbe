import asyncio
import contextlib
import inspect
import math
import operator
import pickle
import traceback
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import assert_same

import xarrgpu as xg
from xarrgpu.testing import StrictModeError, lenient, strict

HOST = np.arange(1, 7)

ARRAY_READS = {
    "asarray": np.asarray,
    "array of a list": lambda x: np.array([x, x]),
    "flat": lambda x: np.asarray(x.flat),
    "iteration": list,
    "to_numpy": lambda x: x.to_numpy(),
    "pandas operand": lambda x: x * pd.Series(HOST),
    "pandas key": lambda x: pd.Series(HOST)[x > 2],
    "assignment": lambda x: operator.setitem(np.zeros(6), ..., x),
    "index": lambda x: np.zeros(9)[x],
    "in place": lambda x: operator.iadd(np.zeros(6), x),
    "out": lambda x: xg.negative(x, out=np.zeros(6)),
    "set": lambda x: x.set(x),
    "numpy.testing": lambda x: np.testing.assert_allclose(x, HOST),
    "swallowed by NumPy": lambda x: np.array_equal([x], [HOST]),
    "DLPack": lambda x: np.from_dlpack(x, device="cpu"),
    "pandas": pd.Series,
    "xarray": lambda x: xr.DataArray(x).values,
}
SCALAR_READS = {
    **{each.__name__: each for each in (bool, int, float, complex, round, hash, range)},
    **{each.__name__: each for each in (math.floor, math.ceil, math.trunc, math.sqrt)},
    "list index": lambda v: [0, 1, 2][v],
    "host index": lambda v: HOST[v],
    "host shape": np.zeros,
    "host item": lambda v: operator.setitem(np.zeros(3), 0, v),
    "numpy scalar": np.float32,
    "percent": lambda v: "%f" % v,  # noqa: UP031
    "in": lambda v: 2 in v[None],
    "Python object": lambda v: v + Fraction(1, 2),
    "loop": lambda v: [float(each) for each in v[None]],
    "pandas": lambda v: xg.add(pd.Series([1.0]), v),
}


@pytest.mark.main_devices
def test_implicit_reads_raise_every_time_on_each_backend(device):
    x = xg.asarray(HOST)
    for name, read in [*ARRAY_READS.items(), *SCALAR_READS.items()] * 2:
        with pytest.raises(StrictModeError, match=f"would download .* from {device}"), strict():
            read(x if read is ARRAY_READS.get(name) else x[1])
    assert_same(np.asarray(x), HOST)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("name", SCALAR_READS)
def test_scalars_can_be_allowed(device, name):
    value = xg.asarray(HOST)[1]
    expected = SCALAR_READS[name](value)
    with strict(allow_scalars=True):
        got = SCALAR_READS[name](value)
    assert np.array_equal(got, expected)


@pytest.mark.only("cpu")
def test_allowing_scalars_allows_no_arrays(device):
    x = xg.asarray(HOST)
    for read in ARRAY_READS.values():
        with pytest.raises(StrictModeError, match="asnumpy"), strict(allow_scalars=True):
            read(x)


@pytest.mark.composed
def test_explicit_reads_pass(device, tmp_path):
    x = xg.asarray(HOST)
    with strict():
        later = x.get(blocking=False)
        xg.synchronize()
        xg.save(tmp_path / "x.npy", x)
        hosts = [x.get(), later, xg.asnumpy(x), x.tolist(), np.load(tmp_path / "x.npy")]
        hosts += [np.frombuffer(x.tobytes(), x.dtype), pickle.loads(pickle.dumps(x)).get()]
        hosts += [x.to_device("cpu").get(), [x[n].item() for n in range(6)]]
        hosts += [xg.asnumpy([x, x])[1], xg.asnumpy(xg.unstack(x)), xr.DataArray(x).to_numpy()]
        hosts += [xr.Dataset({"x": ("n", x)}).as_numpy().x.data]
        xg.testing.assert_(x[0] > 0)  # noqa: PT009
        assert (str(x), f"{x[0]:.1f}") == ("[1 2 3 4 5 6]", "1.0")
        assert repr(x).startswith("array([1, 2")
        xg.testing.assert_allclose(x, HOST)
        xg.testing.assert_array_equal(xr.DataArray(x), HOST)
    for host in hosts:
        assert_same(host, HOST)


@pytest.mark.composed
def test_functions_may_wait_for_shapes_and_errors(device):
    x = xg.asarray(HOST)
    with strict():
        assert x[x > 4].tolist() == [5, 6]
        assert x[x[0]].item() == 2
        assert xg.zeros(x[2]).shape == (3,)
        assert np.array_equal(x, HOST + x - x)
        assert xg.unique(x // 2).tolist() == [0, 1, 2, 3]
        assert xg.nanargmax(x * 1.0).item() == 5


@pytest.mark.main_devices
def test_a_fallback_raises_even_after_it_has_warned(device):
    x = xg.asarray([1.0, 2.0])
    with pytest.warns(xg.HostFallbackWarning):
        np.polyder(x)
    for call in (np.polyder, xg.poly, xg.vectorize(abs), xg.nditer):
        with pytest.raises(StrictModeError, match="would run on the host"), strict():
            call(x)


@pytest.mark.only("opencl")
def test_a_backends_own_fallback_raises(device):
    with pytest.raises(StrictModeError, match="eig would run on the host"), strict():
        xg.linalg.eig(xg.asarray(np.eye(4, dtype="complex64")))


def last_place(error):
    last = traceback.extract_tb(error.__traceback__)[-1]
    return f"{last.filename}:{last.lineno}"


@pytest.mark.only("cpu")
@pytest.mark.parametrize("fate", ["raised", "swallowed", "replaced"])
def test_the_error_is_at_the_users_line(device, fate):
    def read(x):
        return float(x)

    def run():
        try:
            read(xg.asarray(1.0))
        except StrictModeError:
            if fate == "raised":
                raise
        if fate == "replaced":
            raise ValueError("something else")

    with pytest.raises(StrictModeError) as caught, strict():
        run()
    place = f"{__file__}:{read.__code__.co_firstlineno + 1}"
    assert last_place(caught.value) == place
    assert f"at {place}. " in str(caught.value)


@pytest.mark.only("cpu")
def test_the_error_names_the_users_line_behind_a_library(device):
    x = xg.asarray(HOST)
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(StrictModeError) as caught, strict():
        pd.Series(x)
    assert f"at {__file__}:{line}, through pandas." in str(caught.value)


@pytest.mark.only("cpu")
def test_a_callback_is_the_users_code(device):
    with pytest.raises(StrictModeError, match="truth test"), strict():
        xg.apply_along_axis(lambda row: row if row[0] else -row, 0, xg.ones((2, 2)))


@pytest.mark.only("cpu")
def test_blocks_nest_and_end(device):
    x = xg.asarray(3)
    with strict():
        with lenient():
            assert int(x) == 3
        with strict(allow_scalars=True):
            assert int(x) == 3
        with pytest.raises(StrictModeError), strict():
            int(x)
    assert int(x) == 3
    with pytest.raises(KeyboardInterrupt), strict():  # noqa: PT012
        with contextlib.suppress(StrictModeError):
            int(x)
        raise KeyboardInterrupt


@pytest.mark.main_devices
def test_tasks_and_pipelines_inherit_it(device):
    x = xg.asarray(HOST)

    async def in_a_coroutine():
        return np.asarray(x)

    for start in (
        lambda: xg.spawn(lambda: np.asarray(x)).result(),
        lambda: xg.spawn(in_a_coroutine).result(),
        lambda: asyncio.run(in_a_coroutine()),
        lambda: list(xg.pipeline(lambda batch: np.asarray(batch), [HOST])),
    ):
        with pytest.raises(StrictModeError), strict():
            start()
    with strict():
        assert_same(next(xg.pipeline(lambda batch: batch, [HOST])), HOST)
        late = xg.pipeline(lambda batch: np.asarray(batch), [HOST])
    # The mode ends with its block, even where its context lives on.
    assert_same(next(late), HOST)


@pytest.mark.only("cpu")
def test_other_threads_are_covered_only_on_request(device):
    x = xg.asarray(3)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(int, x).result() == 3
        with strict():
            assert pool.submit(int, x).result() == 3
        with pytest.raises(StrictModeError), strict(all_threads=True):
            pool.submit(int, x).exception()
        assert pool.submit(int, x).result() == 3


@pytest.mark.only("cpu")
def test_as_a_decorator(device):
    x = xg.asarray(3)

    @strict()
    def plain(read, depth=1):
        return plain(read, depth - 1) if depth else read(x)

    @strict()
    async def coroutine(read):
        await asyncio.sleep(0)
        return read(x)

    @strict()
    def generator():
        try:
            read = yield
        except KeyError:
            read = yield "caught"
        return read(x)

    def through_generator(read):
        steps = generator()
        next(steps)
        assert int(x) == 3
        assert steps.throw(KeyError()) == "caught"
        try:
            steps.send(read)
        except StopIteration as end:
            return end.value

    assert plain.__name__ == "plain"
    for run in (plain, lambda read: asyncio.run(coroutine(read)), through_generator):
        assert run(xg.ndarray.item) == 3
        with pytest.raises(StrictModeError):
            run(int)


def test_misuse():
    with pytest.raises(TypeError, match="decorates a function"):
        strict()(int)
    with (mode := strict()), pytest.raises(RuntimeError, match="already open"), mode:
        pass
