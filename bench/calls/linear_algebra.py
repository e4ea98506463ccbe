"""Products, `linalg`, `fft` and convolutions."""

from calls.agreement import same_magnitudes
from calls.case import cases, each

CASES = [
    *cases("""
        m @ m2
        m.T @ m2
        np.matmul(a, a)
        m @ row
        row @ m
        tall @ tall[:4]
        table.T @ table
        blocks @ blocks
        stack @ stack
        blocks[: s // 16, None] @ blocks[None, : s // 16, :, :1]
        mi[:j, :j] @ mi[:j, :j]
        np.dot(x, y)
        m.dot(row)
        np.vdot(c128, c128)
        np.inner(x, y)
        np.outer(row, row)
        np.kron(m[: s // 4, : s // 4], tall[:4])
        np.cross(points, points[::-1])
        np.vecdot(m, m2)
        np.matvec(m, row)
        np.vecmat(row, m)
        np.tensordot(cube, cube, 2)
        np.tensordot(cube, cube[0], (1, 0))
        np.einsum('i,i', x, y)
        np.einsum('ij,ij->i', m, m2)
        np.einsum('ij,jk->ik', m[:k], m2[:, :k])
        np.einsum('bij,bjk->bik', blocks, blocks)
        np.einsum('ij,j', np.lib.stride_tricks.sliding_window_view(x, 9), taps)
        np.trace(m)
        m.trace()
        np.linalg.matmul(m, m2[:, :8])
        np.linalg.multi_dot([m, m2, row])
        np.linalg.matrix_power(spd, 5)
        np.linalg.cross(points, points[::-1])
        np.linalg.outer(row, row)
        np.linalg.tensordot(m, m2)
        np.linalg.vecdot(tall, tall)
        np.linalg.trace(blocks)
        np.linalg.diagonal(blocks)
        np.linalg.matrix_transpose(blocks)
        np.linalg.norm(x)
        np.linalg.norm(m, axis=0)
        np.linalg.norm(points, axis=1)
        np.linalg.norm(m, 1)
        np.linalg.vector_norm(f64)
        np.linalg.matrix_norm(blocks)
        np.linalg.solve(spd, b)
        np.linalg.solve(spd32, m[:k, :k])
        np.linalg.solve(spds, stack[..., :1])
        np.linalg.solve(spds16, blocks[: n // 1024, :, :1])
        np.linalg.inv(spd)
        np.linalg.inv(spds)
        np.linalg.inv(spds16)
        np.linalg.det(spd)
        np.linalg.det(spds)
        np.linalg.slogdet(spd * 2)
        np.linalg.cholesky(spd)
        np.linalg.cholesky(spds)
        np.linalg.tensorinv(spd, 1)
        np.linalg.tensorsolve(spd, b)
        np.linalg.svdvals(g)
        np.linalg.eigvalsh(sym)
        np.linalg.pinv(g)
        np.linalg.lstsq(g[:, :8], g[:, 9])[0]
        np.linalg.cond(g)
        np.linalg.matrix_rank(g)
        np.polyfit(f64[: n // 16], near1[: n // 16], 1)
        np.convolve(x, taps)
        np.convolve(x, long_taps, 'same')
        np.correlate(x, taps)
        np.correlate(x[: 4 * s], y[: 4 * s], 'full')
        np.fft.fft(c128)
        np.fft.fft(mc)
        np.fft.fft(mc, axis=0)
        np.fft.fft(c64.reshape(-1, 16))
        np.fft.fft(c64[: n // 1000 * 1000].reshape(-1, 1000))
        np.fft.fft(c64[: n // 1009 * 1009].reshape(-1, 1009))
        np.fft.rfft(mz)
        np.fft.rfft(z)
        np.fft.ihfft(mz)
        np.fft.fftn(c64[: e**3].reshape(e, e, e))
        np.fft.irfft(mc[:, : s // 2 + 1].real)
        np.fft.hfft(mz[:, : s // 2 + 1])
        np.fft.irfft2(np.fft.rfft2(mz))
        np.fft.irfftn(np.fft.rfftn(mz))
        np.fft.fftshift(m)
        np.fft.ifftshift(x)
        np.fft.fftfreq(n)
        np.fft.rfftfreq(n)
    """),
    *each("np.fft.{}(c64)", "fft ifft"),
    *each("np.fft.{}(mc)", "fft2 ifft2 ifftn"),
    *each("np.fft.{}(mz)", "rfft2"),
    *each("np.linalg.{}(g)", "qr svd eig eigvals", check=same_magnitudes),
    *each("np.linalg.{}(sym)", "eigh", check=same_magnitudes),
]
