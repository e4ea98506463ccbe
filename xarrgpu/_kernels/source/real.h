/* NumPy's operations on the floating-point type T that C lacks. */

/* NVIDIA's instructions for these lose a NaN's sign, so the compiler must not recognise them. */
typedef union { T number; U bits; } NAME(Bits);

INLINE U NAME(sign_of)(T a) {
    const NAME(Bits) both = {a};
    return both.bits & (U)opaque(0x80000000u) << (8 * sizeof(U) - 32);
}

INLINE T NAME(flipped)(T a, U sign) {
    NAME(Bits) both = {a};
    both.bits ^= sign;
    return both.number;
}

INLINE T NAME(negative)(T a) { return NAME(flipped)(a, NAME(sign_of)(-1)); }
INLINE T NAME(absolute)(T a) { return NAME(flipped)(a, NAME(sign_of)(a)); }
INLINE T NAME(copysign)(T a, T b) { return NAME(flipped)(a, NAME(sign_of)(a) ^ NAME(sign_of)(b)); }

INLINE T NAME(remainder)(T a, T b) {
    const T rest = fmod(a, b);
    if (rest == 0) return copysign((T)0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE T NAME(floor_divide)(T a, T b) {
    if (b == 0) return a / b;
    /* floor(a / b) can be one too high, when the quotient rounds up to an integer. */
    const T rest = fmod(a, b);
    T quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return copysign((T)0, a / b);
    const T below = floor(quotient);
    return quotient - below > NUMBER(0.5) ? below + 1 : below;
}

INLINE T NAME(logaddexp)(T a, T b) {
    if (a == b) return a + NUMBER(0.693147180559945309417); /* Also equal infinities. */
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

INLINE T NAME(logaddexp2)(T a, T b) {
    if (a == b) return a + 1;
    return (a > b ? a : b) + log1p(exp2(-fabs(a - b))) * NUMBER(1.44269504088896340736);
}

INLINE T NAME(radians)(T a) { return a * (NUMBER(3.14159265358979323846) / 180); }
INLINE T NAME(degrees)(T a) { return a * (180 / NUMBER(3.14159265358979323846)); }

INLINE T NAME(fraction)(T a) { return copysign(isinf(a) ? (T)0 : a - trunc(a), a); }

INLINE T NAME(mantissa)(T a) {
    int exponent;
    return isfinite(a) && a != 0 ? frexp(a, &exponent) : a;
}

INLINE int NAME(exponent)(T a) {
    int exponent = 0;
    if (isfinite(a) && a != 0) frexp(a, &exponent);
    return exponent;
}

INLINE T NAME(spacing)(T a) { return nextafter(a, (T)(a < 0 ? -INFINITE : INFINITE)) - a; }

#if !IS_FLOAT64
INLINE T NAME(next_half)(T from, T towards) {
    if (from != from || towards != towards) return NOT_A_NUMBER;
    if (from == towards) return from;
    if (from == 0) return copysign(0x1p-24f, towards);
    return half_to_float((u16)(float_to_half(from) + ((from < towards) == (from > 0) ? 1 : -1)));
}

/* For this type alone, NumPy measures upwards from a negative number too. */
INLINE T NAME(half_spacing)(T a) { return isinf(a) ? NOT_A_NUMBER : NAME(next_half)(a, INFINITE) - a; }
#endif

/* The power series, until the asymptotic one can reach full precision. Neither cancels.
   Unrolled, their quotients are constants. A rounded x * x would add its error at every term. */
INLINE T NAME(bessel_i0)(T a) {
    const T x = fabs(a);
    T sum = 1;
    if (x < (IS_FLOAT64 ? 20 : 10)) {
        if (x >= 6) {
            UNROLLED for (int k = IS_FLOAT64 ? 36 : 16; k > (IS_FLOAT64 ? 19 : 12); --k)
                sum = fma(sum * x, x * ((T)1 / (4 * k * k)), (T)1);
        }
        UNROLLED for (int k = IS_FLOAT64 ? 19 : 12; k > 0; --k) sum = fma(sum * x, x * ((T)1 / (4 * k * k)), (T)1);
        return sum;
    }
    const T inverse = 1 / x;
    UNROLLED for (int k = IS_FLOAT64 ? 26 : 10; k > 0; --k)
        sum = fma(sum * inverse, (T)((2 * k - 1) * (2 * k - 1)) / (8 * k), (T)1);
    return exp(x) * (sum / sqrt(NUMBER(6.28318530717958647693) * x));
}
