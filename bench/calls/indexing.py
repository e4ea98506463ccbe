"""Every form of indexing, and the functions that pick or place elements."""

from calls.case import beside, cases

CASES = [
    *cases("""
        x[5]
        m[3, 4]
        m[3]
        x[1:-1]
        m[::2, ::-1]
        m[..., None]
        x[::2].copy()
        x[::-1].copy()
        m[1:-1, 1:-1].copy()
        points[:, 1].copy()
        x[index]
        f64[index]
        u8[i32]
        row[along]
        m[lines]
        m[:, lines]
        m[rows, columns]
        m[lines[:, None], lines]
        m[np.ix_(lines, lines)]
        m[[0, 2, 5]]
        m[:, [0, 2, 5]]
        tall[index // 4]
        x[mask]
        x[rare]
        x[x > 0.5]
        m[m_mask]
        m[line_mask]
        m[:, line_mask]
        x[5] = 1; x
        m[3] = row; m
        m[:, 3] = row; m
        x[:] = 1; x
        x[...] = y; x
        x[::2] = y[1::2]; x
        x[1:] = x[:-1]; x
        m[:] = row; m
        m[:] = m2.T; m
        m[1:-1, 1:-1] += m2[2:, 2:]; m
        x[index] = values; x
        x[index] = 0; x
        x[index] += values; x
        m[lines] = row; m
        m[:, lines] = 0; m
        m[rows, columns] = 1; m
        x[mask] = 0; x
        x[mask] = y[mask]; x
        x[mask] += 1; x
        m[line_mask] = 0; m
        m.flat[5]
        m.T.flat[3:40]
        m.flat[::2]
        m.T.flat[index // 2]
        m.T.flat.copy()
        m.flat[:: s + 1] = 0; m
        m.T.flat[3:40] = 0; m
        np.take(x, index)
        np.take(m, lines, 1)
        x.take(index)
        np.take_along_axis(m, along, 1)
        np.take_along_axis(m, along, 0)
        np.put(x, index, values); x
        x.put(index, 0); x
        np.put_along_axis(m, along[:, :1], 0, 1); m
        np.putmask(x, mask, y); x
        np.place(x, mask, taps); x
        np.copyto(x, y); x
        np.copyto(x, y, where=mask); x
        np.fill_diagonal(m, 0); m
        np.choose(counts[: n // 4], wide)
        counts.choose(wide[:, :1])
        np.compress(mask, x)
        m.compress(line_mask, 1)
        np.extract(mask, x)
        np.select([mask, mask2], [x, y])
        np.piecewise(x, [mask, rare], [1.0, 2.0])
        np.where(mask, x, y)
        np.where(z > 0, z, 0)
        np.where(mask)
        np.nonzero(m_mask)
        rare.nonzero()
        np.flatnonzero(mask)
        np.argwhere(m_mask)
        np.trim_zeros(counts)
        np.unravel_index(index, (s, s))
        np.ravel_multi_index((rows, columns), (s, s))
        np.indices((s, s))
        np.diag_indices(n)
        np.diag_indices_from(m)
        np.tril_indices(s)
        np.triu_indices(s, 1)
        np.tril_indices_from(m)
        np.triu_indices_from(m)
        np.add.at(x, index, values); x
        np.add.at(i32, labels, 1); i32
        np.maximum.at(x, labels, y); x
    """),
    *beside(
        {
            "np.copy_if(x, mask)": "x[mask]",
            "x.copy_if(rare)": "x[rare]",
            "np.copy_if_into(x, out, always); out": "out[:] = x[always]; out",
            "x.copy_if_into(out, always); out": "out[:] = x[always]; out",
            "np.remove_if(x, mask)": "x[~mask]",
            "np.partition_if(x, mask)": "x[mask], x[~mask]",
        }
    ),
]
