"""Libraries that know only NumPy take our arrays, with one download each."""

import hashlib
import io
import struct
import sys
import warnings
from importlib import import_module

import numpy as np
import pytest
from support import output_of

import xarrgpu as xg

pytestmark = [pytest.mark.composed]

BULK = 1 << 16
with_buffers = pytest.mark.skipif(sys.version_info < (3, 12), reason="Python lacks __buffer__")


def drawn(plot, projection=None):
    def draw(m):
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        canvas = FigureCanvasAgg(figure := Figure((1, 1), 40))
        axes = figure.add_axes((0, 0, 1, 1), projection=projection)
        plot(axes, m)
        axes.set_axis_off()
        canvas.draw()
        return bytes(canvas.buffer_rgba())

    return draw


def written(write):
    def into_memory(m):
        write(file := io.BytesIO(), m)
        return file.getvalue()

    return into_memory


def in_hdf5(write):
    def read_back(m):
        with import_module("h5py").File(io.BytesIO(), "w") as file:
            file["a"] = np.zeros(m.shape, m.dtype)
            write(file, m)
            return [each[()].tolist() for each in file.values()], str(dict(file.attrs))

    return read_back


def in_zarr(m):
    stored = import_module("zarr").create_array({}, shape=m.shape, chunks=(2, 3), dtype=m.dtype)
    stored[...] = m
    return stored[...].tolist()


def in_matlab(m):
    from scipy.io import loadmat, savemat

    savemat(file := io.BytesIO(), {"m": m})
    return loadmat(file)["m"].tolist()


def call(path, *args, **options):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)(*args, **options)


def first_row(m):
    return m[0]


def as_bytes(m):
    return (m * 255).astype("uint8")


# The library, what makes its argument, and its use.
USES = {
    "plot": ("matplotlib", first_row, drawn(lambda axes, v: axes.plot(v, v))),
    "bar": ("matplotlib", first_row, drawn(lambda axes, v: axes.bar(v, v, yerr=v))),
    "scatter": ("matplotlib", first_row, drawn(lambda axes, v: axes.scatter(v, v, c=v))),
    "hist": ("matplotlib", first_row, drawn(lambda axes, v: axes.hist(v))),
    "fill_between": ("matplotlib", first_row, drawn(lambda axes, v: axes.fill_between(v, v))),
    "imshow": ("matplotlib", None, drawn(lambda axes, m: axes.imshow(m))),
    "pcolormesh": ("matplotlib", None, drawn(lambda axes, m: axes.pcolormesh(m))),
    "contour": ("matplotlib", None, drawn(lambda axes, m: axes.contour(m))),
    "quiver": ("matplotlib", None, drawn(lambda axes, m: axes.quiver(m, m, m, m))),
    "surface": ("matplotlib", None, drawn(lambda axes, m: axes.plot_surface(m, m, m), "3d")),
    "shade": (
        "matplotlib",
        None,
        lambda m: call("matplotlib.colors.LightSource").hillshade(m).tolist(),
    ),
    "imsave": ("matplotlib", None, written(lambda f, m: call("matplotlib.image.imsave", f, m))),
    "fromarray": ("PIL", as_bytes, lambda m: call("PIL.Image.fromarray", m).tobytes()),
    "transposed": ("PIL", np.transpose, lambda m: call("PIL.Image.fromarray", m).tobytes()),
    "frombuffer": ("PIL", as_bytes, lambda m: call("PIL.Image.frombuffer", "L", (6, 4), m)),
    "imwrite": ("imageio", as_bytes, written(lambda f, m: call("imageio.v2.imwrite", f, m, "png"))),
    "mimsave": (
        "imageio",
        as_bytes,
        written(lambda f, m: call("imageio.v2.mimsave", f, [m], "gif")),
    ),
    "imwrite v3": (
        "imageio",
        as_bytes,
        lambda m: call("imageio.v3.imwrite", "<bytes>", m, extension=".png"),
    ),
    "DataFrame": ("pandas", None, lambda m: call("pandas.DataFrame", m).to_csv()),
    "column": ("pandas", first_row, lambda v: call("pandas.DataFrame", {"v": v}).to_csv()),
    "Series": ("pandas", first_row, lambda v: call("pandas.Series", v).to_csv()),
    "dataset": ("h5py", None, in_hdf5(lambda file, m: file.create_dataset("b", data=m))),
    "member": ("h5py", None, in_hdf5(lambda file, m: file.__setitem__("b", m))),
    "slice": ("h5py", None, in_hdf5(lambda file, m: file["a"].__setitem__(..., m))),
    "direct": ("h5py", None, in_hdf5(lambda file, m: file["a"].write_direct(m))),
    "attribute": ("h5py", np.max, in_hdf5(lambda file, s: file.attrs.__setitem__("s", s))),
    "zarr": ("zarr", None, in_zarr),
    "zarr data": ("zarr", None, lambda m: call("zarr.create_array", {}, data=m)[...].tolist()),
    "zarr.array": ("zarr", None, lambda m: call("zarr.array", m)[...].tolist()),
    "savemat": ("scipy", None, in_matlab),
    "wavfile": ("scipy", None, written(lambda f, m: call("scipy.io.wavfile.write", f, 8000, m))),
    "mmwrite": ("scipy", None, written(lambda f, m: call("scipy.io.mmwrite", f, m))),
}


def downloads(profile):
    return sum(record.kind == "download" for record in profile.records)


@pytest.mark.parametrize(("library", "prepare", "use"), USES.values(), ids=USES)
def test_the_same_output_from_one_download(device, library, prepare, use):
    pytest.importorskip(library)
    host = np.random.default_rng(0).random((4, 6), np.float32)
    host, x = [prepare(each) if prepare else each for each in (host, xg.asarray(host))]
    with xg.profile() as profile:
        got = use(x)
    assert got == use(host)
    assert downloads(profile) <= 1


def test_a_plot_sees_each_write(device):
    axes, x = call("matplotlib.figure.Figure").subplots(), xg.zeros(3)
    for _ in range(3):
        axes.plot(x)
        x += 1
    assert [line.get_ydata()[0] for line in axes.lines] == [0, 1, 2]


def test_scipy_and_scikit_learn_get_numpys_arrays_from_numpys_functions(device):
    from scipy import optimize

    x = xg.asarray([1, 2], "float32")
    found = optimize.minimize(
        lambda p: xg.sum((p - x) ** 2), x * 0, method="L-BFGS-B", jac=lambda p: 2 * (p - x)
    )
    assert found.x.round(3).tolist() == [1, 2]
    image = pytest.importorskip("sklearn.feature_extraction.image")
    ours, theirs = (image.img_to_graph(xp.eye(3), mask=xp.tri(3) > 0) for xp in (xg, np))
    assert ours.toarray().tolist() == theirs.toarray().tolist()


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("library", "kind", "draw"),
    [
        ("scipy", "default_rng", lambda g: call("scipy.sparse.random", 9, 9, 0.2, rng=g).data),
        (
            "scipy",
            "default_rng",
            lambda g: import_module("scipy.stats").norm.rvs(size=3, random_state=g),
        ),
        (
            "pandas",
            "RandomState",
            lambda g: call("pandas.Series", range(99)).sample(5, None, 1, None, g),
        ),
        (
            "sklearn",
            "RandomState",
            lambda g: call("sklearn.datasets.make_moons", random_state=g)[1],
        ),
    ],
)
def test_our_generators_seed_other_libraries(device, library, kind, draw):
    pytest.importorskip(library)
    first, twin = getattr(xg.random, kind)(1), getattr(xg.random, kind)(1)
    assert draw(first).tolist() == draw(twin).tolist() != draw(first).tolist()


@pytest.mark.parametrize("kind", ["coo_array", "csr_matrix"])
def test_a_sparse_array_takes_new_data_and_loses_no_write(device, kind):
    a = call(f"scipy.sparse.{kind}", np.eye(2, dtype="float32"))
    a.data = kept = xg.arange(2, dtype="float32")
    with pytest.raises(ValueError, match="read-only"):
        a.data *= 2
    a.data = kept + 1
    a.data *= 2
    assert a.copy().toarray().tolist() == [[2, 0], [0, 4]]


def test_a_librarys_own_message_names_xarrgpu(device):
    names = {"__name__": "library", "__file__": "/site-packages/library.py"}
    exec("def check(x):\n    return f'got {type(x).__name__}', type(x).__name__", names)
    assert names["check"](xg.ones(2)) == ("got xarrgpu.ndarray", "ndarray")


def test_h5py_reads_into_our_array(device):
    h5py, x = pytest.importorskip("h5py"), xg.zeros(4, "float32")
    with h5py.File(io.BytesIO(), "w") as file:
        file.create_dataset("a", data=[1, 2, 3]).read_direct(x, np.s_[1:], np.s_[:2])
        with pytest.raises(TypeError, match=r"got xarrgpu\.ndarray"):
            file["a"].id.read(h5py.h5s.ALL, h5py.h5s.ALL, x)
    assert x.tolist() == [2, 3, 0, 0]


def test_libraries_that_were_imported_first_or_lack_a_name():
    code = """
from PIL.Image import fromarray
import PIL.Image, numba.core.registry
del PIL.Image.frombytes, numba.core.registry.CPUDispatcher
import warnings
warnings.simplefilter("error")
import xarrgpu as xg
print(fromarray(xg.zeros((3, 4), "uint8")).size)
"""
    assert output_of(code, XARRGPU_DEVICE="cpu") == "(4, 3)"


@pytest.fixture(scope="module")
def compiled():
    import numba

    table, sqrt = xg.asarray([10.0, 20.0], "float32", device="cpu"), xg.sqrt

    @numba.njit
    def scale(a, parts, factor=1):
        a *= sqrt(factor) * xg.ones(1, xg.float32)
        return a[1:], parts[0].sum() + table[1]

    return scale, numba.njit("f4(f4[:], i8)")(lambda a, k: a[k])


def test_numba_reads_and_writes_our_arrays(device, compiled):
    (scale, pick), x = compiled, xg.asarray([1, 2, 3], "float32")
    view, total = scale(x, (x[:2].copy(),), factor=x.max() + 1)
    view[0] = 9
    assert (x.tolist(), total) == ([2, 9, 6], 23)
    assert pick(x, x.argmax()) == 9
    with pytest.raises(ValueError, match="overlaps another argument"):
        scale(x, (x[:2],), factor=x.max())


@pytest.mark.only("cpu")
@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
def test_numbas_ufuncs(device):
    import numba

    @numba.guvectorize("(n)->(n)")
    def double(a, out):
        out[:] = a

    x, out = xg.arange(3), xg.zeros(3, int)
    double(numba.vectorize(lambda v: 2 * v)(x), out)
    assert out.tolist() == [0, 2, 4]


def test_a_bulk_download_is_announced_once_for_its_line(device, compiled):
    from scipy import ndimage

    x = xg.ones(BULK, "float32")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            first = sys._getframe().f_lineno + 1
            ndimage.uniform_filter(x)
            ndimage.uniform_filter(x)
            compiled[1](x, 0)
            import_module("pandas").Series(x)
    assert [(each.filename, each.lineno - first) for each in caught] == [
        (__file__, k) for k in range(4)
    ]
    assert {each.category for each in caught} == {xg.HostFallbackWarning}
    assert [str(each.message).partition(" from")[0] for each in caught] == [
        f"{name} downloaded 256.0 KiB" for name in ("scipy", "scipy", "numba", "pandas")
    ]


def test_plots_files_small_arrays_and_explicit_downloads_are_quiet(device):
    from scipy import ndimage

    x = xg.ones((BULK // 4, 4), "float32")
    with xg.profile() as profile:
        np.asarray(x), np.array(x), x.get(), ndimage.uniform_filter(x[:9]), in_matlab(x)
        np.save(io.BytesIO(), x), call("PIL.Image.fromarray", x)
        call("matplotlib.figure.Figure").subplots().imshow(x)
    assert downloads(profile) == 8


def test_data_is_a_read_only_buffer(device):
    x = xg.arange(6, dtype="int16").reshape(2, 3)
    assert (x.data.tolist(), x.T.data.tolist(), x.data.readonly) == (x.tolist(), x.T.tolist(), True)


@with_buffers
@pytest.mark.parametrize(
    "use",
    [
        lambda a: (memoryview(a).tolist(), memoryview(a.T).tolist(), memoryview(a[1, 1]).tolist()),
        lambda a: [each.format for each in map(memoryview, [a])],
        lambda a: (hashlib.sha1(a).digest(), struct.unpack("6h", a), b"".join([a]), bytearray(a)),
        lambda a: (np.frombuffer(a, "u1").tolist(), written(io.BytesIO.write)(a)),
    ],
)
def test_the_buffer_protocol(device, use):
    host = np.arange(6, dtype="int16").reshape(2, 3)
    assert use(xg.asarray(host)) == use(host)


@with_buffers
def test_libraries_that_take_device_memory_get_no_buffer(device):
    """numba would compile for a host buffer, and PyTorch would read it as float32."""
    import numba

    with pytest.raises(ValueError, match="Cannot determine Numba type"):
        numba.typeof(xg.arange(6))
    # This asks as `torch.asarray` does: for a writeable buffer, and then for any.
    renamed = np.frombuffer
    with pytest.raises(TypeError, match="gives this caller no buffer"):
        renamed(xg.arange(6))


@with_buffers
def test_a_buffer_takes_one_download_and_loses_no_write(device):
    x = xg.arange(6)
    with xg.profile() as profile:
        view = memoryview(x)
    assert downloads(profile) == 1
    assert view.readonly
    with pytest.raises(TypeError, match=r"read-write.*xarrgpu\.ndarray"):
        io.BytesIO(bytes(48)).readinto(x)
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(xg.testing.StrictModeError), xg.testing.strict():
        memoryview(x)
