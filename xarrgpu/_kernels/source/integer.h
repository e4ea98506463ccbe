/* NumPy's integer operations on T, where C's are undefined or differ. U is an unsigned type that
   holds T. Dividing by zero, or the lowest value by -1, would kill a CPU device's process. */

INLINE T NAME(floor_divide)(T a, T b) {
    if (b == 0) return 0;
#if SIGNED
    if (b == -1) return (T)((U)0 - (U)a);
    return (T)(a / b - (a % b != 0 && (a < 0) != (b < 0)));
#else
    return (T)(a / b);
#endif
}

INLINE T NAME(fmod)(T a, T b) { return b == 0 || (SIGNED && b == (T)-1) ? (T)0 : (T)(a % b); }

INLINE T NAME(remainder)(T a, T b) {
    const T rest = NAME(fmod)(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? (T)(rest + b) : rest;
}

INLINE T NAME(reciprocal)(T a) { return a == 1 || (SIGNED && a == (T)-1) ? a : (T)0; }

INLINE T NAME(power)(T base, T exponent) {
    U result = 1, factor = (U)base;
    for (U rest = (U)exponent; rest != 0; rest >>= 1) {
        if (rest & 1) result *= factor;
        factor *= factor;
    }
    return (T)result;
}

INLINE T NAME(left_shift)(T a, T b) { return (U)b < 8 * sizeof(T) ? (T)((U)a << b) : (T)0; }

INLINE T NAME(right_shift)(T a, T b) { return (U)b < 8 * sizeof(T) ? (T)(a >> b) : (T)(a < 0 ? -1 : 0); }

INLINE U NAME(magnitude)(T a) { return a < 0 ? (U)0 - (U)a : (U)a; }

INLINE int NAME(bitwise_count)(T a) {
    const u64 bits = NAME(magnitude)(a);
    return POPCOUNT((u32)bits) + POPCOUNT((u32)(bits >> 32));
}

INLINE U NAME(gcd)(T a, T b) {
    U divisor = NAME(magnitude)(a);
    for (U rest = NAME(magnitude)(b); rest != 0;) {
        const U next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return divisor;
}

INLINE U NAME(lcm)(T a, T b) { return a == 0 ? (U)0 : NAME(magnitude)(a) / NAME(gcd)(a, b) * NAME(magnitude)(b); }
