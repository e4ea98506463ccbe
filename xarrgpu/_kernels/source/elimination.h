/* What the kernels of Gaussian elimination share. One of the macros IS_SOLVE, IS_INV, IS_DET,
   IS_SLOGDET and IS_CHOLESKY is 1. Cholesky's method reads the lower triangle, and has no exchanges. */
#define HAS_SIDES (IS_SOLVE || IS_INV)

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
    if (!c->arguments.shares_flag) c->is_regular[matrix] = p->is_regular;
    else if (!p->is_regular) c->is_regular[0] = 0;
#endif
}
