/* Arithmetic for real and complex matrices alike. A kernel reads and writes the type STORED, and
   computes in VALUE, whose parts are REAL. */
#define EACH(i, from, to) UNROLLED for (int i = (from); i < (to); ++i)

#if IS_COMPLEX
INLINE VALUE from_real(REAL x) { return OF_VALUE(make)(x, 0); }
INLINE VALUE widened(STORED z) { return OF_VALUE(make)(z.re, z.im); }
INLINE STORED narrowed(VALUE z) { return OF_STORED(make)(z.re, z.im); }
INLINE REAL real_part(VALUE z) { return z.re; }
INLINE REAL imaginary_part(VALUE z) { return z.im; }
INLINE REAL squared_modulus(VALUE z) { return z.re * z.re + z.im * z.im; }
INLINE REAL modulus(VALUE z) { return hypot(z.re, z.im); }
/* LAPACK's measure of a pivot. */
INLINE REAL size_of(VALUE z) { return fabs(z.re) + fabs(z.im); }
INLINE VALUE times_real(VALUE z, REAL x) { return OF_VALUE(scale)(z, x); }
INLINE VALUE over_real(VALUE z, REAL x) { return OF_VALUE(make)(z.re / x, z.im / x); }
#define CONJUGATE(z) OF_VALUE(conjugate)(z)
#define PLUS(a, b) OF_VALUE(add)(a, b)
#define MINUS(a, b) OF_VALUE(subtract)(a, b)
#define TIMES(a, b) OF_VALUE(multiply)(a, b)
#define OVER(a, b) OF_VALUE(divide)(a, b)
#else
INLINE VALUE from_real(REAL x) { return x; }
INLINE VALUE widened(STORED x) { return x; }
INLINE STORED narrowed(VALUE x) { return (STORED)x; }
INLINE REAL real_part(VALUE x) { return x; }
INLINE REAL imaginary_part(VALUE x) { return 0; }
INLINE REAL squared_modulus(VALUE x) { return x * x; }
INLINE REAL modulus(VALUE x) { return fabs(x); }
INLINE REAL size_of(VALUE x) { return fabs(x); }
INLINE VALUE times_real(VALUE a, REAL b) { return a * b; }
INLINE VALUE over_real(VALUE a, REAL b) { return a / b; }
#define CONJUGATE(x) (x)
#define PLUS(a, b) ((a) + (b))
#define MINUS(a, b) ((a) - (b))
#define TIMES(a, b) ((a) * (b))
#define OVER(a, b) ((a) / (b))
#endif

INLINE VALUE minus_product(VALUE sum, VALUE a, VALUE b) { return MULTIPLY_ADD(a, b, sum); }

INLINE VALUE matrix_element(const Context *c, i64 matrix, i64 row, i64 column) {
    return widened(c->matrices[MATRICES_START(matrix) + MATRICES_ROW(row) + MATRICES_COLUMN(column)]);
}
