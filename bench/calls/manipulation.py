"""Creation, views, copies, joins, and the exchange with the host."""

from calls.agreement import same_form
from calls.case import beside, cases, each

CASES = [
    *each("np.{}(n, 'f4')", "zeros ones"),
    *each("np.{}(x)", "zeros_like ones_like copy array asarray asanyarray asarray_chkfinite"),
    *each("np.{}(n)", "arange bartlett blackman hamming hanning"),
    *each("np.{}(s)", "eye identity tri"),
    *each("np.{}(m)", "tril triu diag diagonal transpose matrix_transpose ravel squeeze"),
    *each("np.{}(m)", "flip fliplr flipud rot90 atleast_1d atleast_2d atleast_3d asfortranarray"),
    *each("np.{}(m)", "shape ndim size isfortran iscomplexobj isrealobj isscalar"),
    *each("np.{}(c64)", "real imag real_if_close"),
    *each("np.{}([x, y])", "concatenate stack vstack hstack dstack column_stack"),
    *each("np.{}(cube, [2, 4])", "split array_split hsplit vsplit dsplit"),
    *each("m.{}", "T mT shape ndim size itemsize nbytes strides dtype flags.c_contiguous"),
    *each("c64.{}", "real imag"),
    *each("m.{}()", "copy ravel flatten squeeze transpose diagonal"),
    *each("m.T.{}()", "copy ravel"),
    *each("x.astype('{}')", "f8 f2 i4 ?"),
    *each("np.pad(m, 2, '{}')", "constant edge reflect wrap mean"),
    *cases("""
        np.full(n, 2.5)
        np.full_like(x, 3)
        np.arange(0, 1, 1 / n, 'f4')
        np.linspace(0, 1, n)
        np.logspace(0, 1, n)
        np.geomspace(1, 10, n)
        np.kaiser(n, 5)
        np.diag(row)
        np.diagflat(row)
        np.vander(values, 4)
        np.meshgrid(row, row)
        np.mgrid[:s, :s]
        np.ogrid[:s, :s]
        np.fromfunction(lambda i, j: i + j, (s, s))
        np.astype(u8, 'f4')
        np.ascontiguousarray(m.T)
        np.require(m.T, requirements='C')
        cube.transpose(2, 0, 1).copy()
        tall.T.copy()
        x.fill(1); x
        x.view('i4')
        i32.byteswap()
        len(x)
        x.reshape(4, -1)
        np.reshape(m.T, -1)
        m.swapaxes(0, 1)
        np.swapaxes(cube, 0, 2)
        np.moveaxis(cube, 0, -1)
        np.rollaxis(cube, 2)
        np.expand_dims(x, 0)
        np.broadcast_to(row, (s, s))
        np.broadcast_arrays(m, row)
        np.unstack(wide)
        np.lib.stride_tricks.sliding_window_view(x, 2)
        np.lib.stride_tricks.as_strided(x, (n // 2,), (8,))
        np.shares_memory(x, y)
        np.may_share_memory(x, y)
        np.result_type(x, f64)
        np.concatenate([m, m2], 1)
        np.concatenate(np.split(x, 16))
        np.stack([x, y, z], -1)
        np.block([[m, m2], [m2, m]])
        np.r_[x, y]
        np.c_[x, y]
        np.append(x, y)
        np.insert(x, 5, 0)
        np.insert(m, 2, row, 1)
        np.delete(x, 5)
        np.delete(x, index)
        np.delete(m, slice(None, None, 2), 1)
        np.resize(row, n)
        own = x.copy(); own.resize(n // 2, refcheck=False); own
        np.tile(row, s)
        np.tile(m, (2, 1))
        np.repeat(x, 2)
        m.repeat(2, 0)
        np.repeat(x, counts)
        np.roll(x, 5)
        np.roll(m, 1, 1)
        np.roll(m, (1, 1), (0, 1))
        np.pad(x, 3)
        np.array(host)
        np.array([1.0, 2.0, 3.0]) * points
    """),
    *cases(
        """
        np.empty(n, 'f4')
        np.empty_like(x)
        np.ndarray(n, 'f4')
        """,
        check=same_form,
    ),
    *cases(
        """
        values.tolist()
        x.tobytes()
        np.frombuffer(host, 'f4').copy()
        np.fromiter(range(s), 'f4')
        np.array2string(x)
        np.array_str(m)
        np.array_repr(x)
        """,
        is_on_host=True,
    ),
    *beside(
        {
            "np.asnumpy(x)": "download(x)",
            "m.get()": "download(m)",
            "x.to_numpy()": "download(x)",
            "x.set(host); x": "x[...] = np.asarray(host); x",
            "np.fill(x, 1); x": "x.fill(1); x",
            "np.from_dlpack(x)": "np.from_dlpack(x)",
            "np.unpack_vectors(np.pack_vectors(points))": "points.copy()",
        }
    ),
]
