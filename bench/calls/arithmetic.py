"""Operators and elementwise functions."""

from calls.case import beside, cases, each

CASES = [
    *each("x {} y", "+ / ** // % <"),
    *each("i32 {} j32", "* // % & >>"),
    *each("{0} * {0}", "f16 f64 c64 u8 i64"),
    *cases("""
        -x
        abs(c64)
        ~mask
        mask & mask2
        x * 2
        1 - x
        x**2
        x + i32
        m + row
        m + row[:, None]
        m + m2.T
        points * points[0]
        x[::2] + y[1::2]
        x += y; x
        np.add(x, y, out=out)
        np.add(x, y, dtype='f8')
        np.exp(f64)
        np.exp(c64)
        np.sin(f64)
        np.clip(x, 0.2, 0.8)
        x.clip(y, 0.9)
        np.round(x, 2)
        np.around(x)
        x.round(1)
        c64.conj()
        c64.conjugate()
        np.nan_to_num(holes)
        np.ldexp(x, j32)
        np.arccosh(above1)
    """),
    *each("np.{}(c64)", "angle conjugate iscomplex isreal"),
    *each(
        "np.{}(z)",
        """absolute arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh deg2rad degrees exp exp2
        expm1 fabs fix floor frexp i0 isfinite isinf isnan isneginf isposinf modf negative positive
        rad2deg radians rint sign signbit sin sinc sinh square tan tanh trunc""",
    ),
    *each("np.{}(x)", "log log10 log1p log2 reciprocal spacing sqrt"),
    *each(
        "np.{}(x, y)",
        """add arctan2 copysign divide divmod equal float_power floor_divide fmax fmin fmod greater
        greater_equal heaviside hypot less less_equal logaddexp logaddexp2 maximum minimum multiply
        nextafter not_equal power remainder subtract""",
    ),
    *each("np.{}(i32, j32)", "bitwise_and bitwise_or bitwise_xor gcd lcm left_shift right_shift"),
    *each("np.{}(i32)", "bitwise_count invert"),
    *each("np.{}(mask, mask2)", "logical_and logical_or logical_xor"),
    *each("np.{}(mask)", "logical_not"),
    *beside(
        {
            "np.axpbz(x, 2, 1)": "2 * x + 1",
            "x.axpbz(2, 1)": "2 * x + 1",
            "np.axpbyz(x, 2, y, 3)": "2 * x + 3 * y",
            "x.axpbyz(2, y, 3)": "2 * x + 3 * y",
        }
    ),
]
