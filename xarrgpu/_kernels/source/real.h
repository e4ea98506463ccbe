/* NumPy's operations on the floating-point type T that C lacks. */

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
