"""Sorting, selection, searching, sets and bits."""

from calls.agreement import same_halves
from calls.case import beside, cases

_FIRSTS = "first = np.flatnonzero(np.concatenate([always[:1], runs[1:] != runs[:-1]]))"

CASES = [
    *cases("""
        np.sort(x)
        np.sort(f64)
        np.sort(i32)
        np.sort(u8)
        np.sort(m, 1)
        np.sort(m, 0)
        np.sort(tall, 1)
        own = x.copy(); own.sort(); own
        np.argsort(x)
        np.argsort(m, 1)
        labels.argsort(kind='stable')
        np.lexsort(wide[:2])
        np.sort_complex(c64)
        np.median(x)
        np.median(m, 1)
        np.median(m, 0)
        np.median(tall, 1)
        np.percentile(x, 90)
        np.percentile(m, [25, 75], 1)
        np.quantile(f64, [0.1, 0.5, 0.9])
        np.nanmedian(holes)
        np.nanmedian(m_holes, 1)
        np.nanpercentile(holes, 90)
        np.nanquantile(holes, 0.25)
        np.searchsorted(ramp, x)
        np.searchsorted(knots, x)
        ramp.searchsorted(row)
        np.digitize(x, knots)
        np.unique(labels)
        np.unique(x)
        np.unique(j32, return_index=True)
        np.unique(j32, return_inverse=True, return_counts=True)
        np.unique_all(j32)
        np.unique_counts(j32)
        np.unique_inverse(j32)
        np.sort(np.unique_values(j32))
        np.isin(i32, some)
        np.isin(x, values)
        np.isin(labels, index[:9])
        np.intersect1d(i64, index)
        np.union1d(i32, j32)
        np.setdiff1d(i64, index)
        np.setxor1d(i64, index)
        np.packbits(mask)
        np.packbits(m_mask, 1)
        np.unpackbits(u8[: n // 8])
        np.add.reduceat(x, starts)
        np.maximum.reduceat(m, lines, 0)
    """),
    *cases(
        """
        np.partition(x, n // 2)
        np.partition(table, 16)
        own = x.copy(); own.partition(n // 2); own
        np.argpartition(x, n // 2)
        table.argpartition(16)
        """,
        check=same_halves,
    ),
    *beside(
        {
            "np.unique_consecutive(runs)": f"{_FIRSTS}; runs[first]",
            "np.run_length_encode(runs)": f"{_FIRSTS}; runs[first], np.diff(first, append=n)",
            "np.reduce_by_key(runs, x)": f"{_FIRSTS}; runs[first], np.add.reduceat(x, first)",
        }
    ),
]
