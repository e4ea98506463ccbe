"""Reductions, scans, statistics and histograms."""

from calls.agreement import same_counts
from calls.case import beside, cases, each

CASES = [
    *each("np.{}(x)", "sum mean std var min max amin amax ptp argmin argmax cumsum average"),
    *each("x.{}()", "sum mean std min argmax"),
    *each("m.{}(0)", "sum var max argmin cumsum"),
    *each("m.{}(1)", "sum std min argmax cumsum"),
    *each("tall.{}(0)", "mean max"),
    *each("tall.{}(1)", "sum argmax"),
    *each("np.{}(holes)", "nansum nanmean nanstd nanmin nanargmax nancumsum"),
    *each("np.{}(m_holes, 1)", "nanmean nanvar nanmax nanargmin"),
    *each("np.{}(near1)", "prod cumprod nanprod nancumprod cumulative_prod"),
    *each("near1.{}()", "prod cumprod"),
    *each("{}.sum()", "f64 i32 u8 mask c128[::2] m.T"),
    *cases("""
        cube.sum((0, 2))
        cube.mean(1, keepdims=True)
        wide.sum(1)
        np.sum(x, where=mask)
        i64.max()
        np.cumsum(i32)
        np.cumulative_sum(f64)
        np.any(never)
        np.any(mask)
        np.all(always)
        m_mask.any(0)
        m_mask.all(1)
        np.count_nonzero(mask)
        np.count_nonzero(m, 1)
        np.average(x, weights=y)
        np.average(m, 1, row)
        np.add.reduce(m)
        np.maximum.reduce(x)
        np.logical_or.reduce(never)
        np.add.accumulate(x)
        np.maximum.accumulate(x)
        np.multiply.outer(row, row)
        np.cov(wide)
        np.corrcoef(table.T)
        np.diff(x)
        np.diff(m, 2, 0)
        np.ediff1d(x)
        np.gradient(x)
        np.gradient(m)
        np.trapezoid(x)
        np.trapezoid(m, axis=0)
        np.unwrap(z * 3)
        np.interp(x, knots, heights)
        np.interp(x, uneven, heights)
        np.interp(values, ramp, x)
        np.polyval(taps, x)
        np.allclose(x, x)
        np.isclose(x, y)
        np.array_equal(x, x)
        np.array_equiv(m, row)
        np.bincount(labels)
        np.bincount(labels, x)
        np.bincount(i32)
        np.histogram_bin_edges(x, 100)
        np.apply_along_axis(np.sum, 1, wide)
        np.apply_over_axes(np.sum, cube, (0, 2))
        float(x.sum())
        bool(never.any())
        (x + 1).item(5)
    """),
    *cases(
        """
        np.histogram(x, 100)
        np.histogram(x, 100, (0, 1))
        np.histogram(x, knots)
        np.histogram(x, uneven)
        np.histogram(f64, 64, (0, 1), weights=f64)
        np.histogram2d(x, y, 4)
        np.histogramdd(tall[:, :2], 4, [(0, 1)] * 2)
        """,
        check=same_counts,
    ),
    *beside(
        {
            "2 in x": "bool((x == 2).any())",
            "np.reduce(operator.add, x, 0)": "x.sum()",
            "np.scan(operator.add, x, 0)": "x.cumsum()",
        }
    ),
]
