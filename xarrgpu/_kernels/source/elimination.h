/* What the kernels of Gaussian elimination share. They read and write the type STORED, and compute
   in VALUE, whose parts are REAL. One of the macros IS_SOLVE, IS_INV, IS_DET, IS_SLOGDET and
   IS_CHOLESKY is 1. Cholesky's method reads the lower triangle, and needs no pivoting. */
#define HAS_SIDES (IS_SOLVE || IS_INV)
#define EACH(i, from, to) UNROLLED for (int i = (from); i < (to); ++i)

#if IS_COMPLEX
INLINE VALUE from_real(REAL x) { return OF_VALUE(make)(x, 0); }
INLINE VALUE widened(STORED z) { return OF_VALUE(make)(z.re, z.im); }
INLINE STORED narrowed(VALUE z) { return OF_STORED(make)(z.re, z.im); }
INLINE REAL real_part(VALUE z) { return z.re; }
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
    return widened(c->matrices[MATRIX_START(matrix) + MATRIX_ROW(row) + MATRIX_COLUMN(column)]);
}

/* The right sides of an inversion are the identity. */
INLINE VALUE side_element(const Context *c, i64 matrix, i64 row, i64 column) {
#if IS_SOLVE
    return widened(c->sides[SIDES_START(matrix) + SIDES_ROW(row) + SIDES_COLUMN(column)]);
#else
    return from_real(row == column ? 1 : 0);
#endif
}

/* Store an element of a solution or of a Cholesky factor. */
INLINE void store_element(const Context *c, i64 matrix, i64 row, i64 column, VALUE value) {
    const i64 width = IS_CHOLESKY ? c->arguments.order : c->arguments.columns;
    c->result[(matrix * c->arguments.order + row) * width + column] = narrowed(value);
}

/* The product of the pivots so far. It has an exponent of its own, so that it cannot overflow. */
typedef struct {
    VALUE sign;
    REAL mantissa;
    int exponent;
    /* Whether no pivot was zero, or for Cholesky's method below zero. A NaN is neither. */
    int is_regular;
} Pivots;

INLINE void start_pivots(Pivots *p) {
    p->sign = from_real(1);
    p->mantissa = 1;
    p->exponent = 0;
    p->is_regular = 1;
}

INLINE REAL take_exponent(Pivots *p, REAL size) {
    int exponent = 0;
    if (isfinite(size)) size = frexp(size, &exponent);
    p->exponent += exponent;
    return size;
}

INLINE void note_pivot(Pivots *p, VALUE pivot, bool is_exchanged) {
    if (IS_CHOLESKY ? real_part(pivot) <= 0 : size_of(pivot) == 0) p->is_regular = 0;
#if IS_DET || IS_SLOGDET
    const REAL size = modulus(pivot);
#if IS_COMPLEX
    p->sign = TIMES(p->sign, over_real(pivot, is_exchanged ? -size : size));
#else
    if ((pivot < 0) != is_exchanged) p->sign = -p->sign;
#endif
    const REAL mantissa = take_exponent(p, size);
    p->mantissa = take_exponent(p, p->mantissa * mantissa);
#endif
}

/* Store the determinant, or else whether the matrix could be factorised. */
INLINE void store_pivots(const Context *c, i64 matrix, const Pivots *p) {
#if IS_DET
    const REAL size = ldexp(p->mantissa, max(min(p->exponent, 4096), -4096));
    c->result[matrix] = narrowed(p->is_regular ? times_real(p->sign, size) : from_real(0));
#elif IS_SLOGDET
    const REAL logarithm = log(2 * p->mantissa) + (p->exponent - 1) * LN2;
    c->result[matrix] = narrowed(p->is_regular ? p->sign : from_real(0));
    c->logarithms[matrix] = p->is_regular ? logarithm : -INFINITE;
#else
    c->is_regular[matrix] = p->is_regular;
#endif
}
