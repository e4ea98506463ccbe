/* A team of TEAM threads factorises a matrix in local memory by Householder's reflections, with
   LAPACK's signs. Each thread takes whole columns. Q is built beside the matrix, and the
   reflections' factors lie in a row below it. */
#define TEAMS (GROUP_SIZE / TEAM)
#define AT(i, j) a[(i) * pitch + (j)]
#define LARGEST_EXPONENT (sizeof(REAL) == 8 ? 1000 : 120)

/* The vector of reflection `k` is a one on the diagonal, and then what lies below that. */
INLINE void reflect(SHARED_POINTER VALUE *a, int pitch, int rows, int k, int column, VALUE factor) {
    if (size_of(factor) == 0) return;
    VALUE sum = AT(k, column);
    for (int i = k + 1; i < rows; ++i) sum = PLUS(sum, TIMES(CONJUGATE(AT(i, k)), AT(i, column)));
    sum = TIMES(factor, sum);
    AT(k, column) = MINUS(AT(k, column), sum);
    for (int i = k + 1; i < rows; ++i) AT(i, column) = minus_product(AT(i, column), AT(i, k), sum);
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED VALUE matrices[TEAMS][CAPACITY | 1];
    const int team = THREAD / TEAM, member = THREAD % TEAM;
    const int rows = (int)c->arguments.rows, columns = (int)c->arguments.columns;
    /* The rows of R, which are the columns of Q. */
    const int kept = (int)c->arguments.kept, steps = min(rows, columns), pitch = columns + HAS_Q * kept;
    /* A team past the end repeats the last one's work, since it must reach every barrier. */
    const bool stores = GROUP * TEAMS + team < c->arguments.batch;
    const i64 matrix = stores ? GROUP * TEAMS + team : c->arguments.batch - 1;
    SHARED_POINTER VALUE *a = matrices[team];
    for (int at = member; at < rows * columns; at += TEAM)
        AT(at / columns, at % columns) = matrix_element(c, matrix, at / columns, at % columns);
    BARRIER();

    for (int k = 0; k < steps; ++k) {
        const VALUE first = AT(k, k);
        REAL largest = 0;
        for (int i = k + 1; i < rows; ++i) largest = fmax(largest, size_of(AT(i, k)));
        /* Scaled by a power of two, the squares stay within range. */
        int exponent = 0;
        if (isfinite(fmax(largest, size_of(first)))) frexp(fmax(largest, size_of(first)), &exponent);
        const REAL scale = ldexp((REAL)1, -max(min(exponent, LARGEST_EXPONENT), -LARGEST_EXPONENT));
        REAL below = 0;
        for (int i = k + 1; i < rows; ++i) below += squared_modulus(times_real(AT(i, k), scale));
        const VALUE head = times_real(first, scale);
        const bool is_done = largest == 0 && below == 0 && imaginary_part(first) == 0;
        const REAL length = -copysign(sqrt(squared_modulus(head) + below), real_part(head));
        const VALUE divisor = MINUS(head, from_real(length));
        const VALUE factor = is_done ? from_real(0) : over_real(divisor, -length);
        BARRIER();
        if (!is_done)
            for (int i = k + member; i < rows; i += TEAM)
                AT(i, k) = i == k ? from_real(length / scale) : OVER(times_real(AT(i, k), scale), divisor);
        if (member == 0) AT(rows, k) = factor;
        BARRIER();
        for (int j = k + 1 + member; j < columns; j += TEAM) reflect(a, pitch, rows, k, j, CONJUGATE(factor));
        BARRIER();
    }

    if (stores) {
        for (int at = member; at < kept * columns; at += TEAM) {
            const int i = at / columns, j = at % columns;
            c->r[matrix * kept * columns + at] = narrowed(i <= j ? AT(i, j) : from_real(0));
        }
#if HAS_Q
        for (int j = member; j < kept; j += TEAM) {
            for (int i = 0; i < rows; ++i) AT(i, columns + j) = from_real(i == j ? 1 : 0);
            /* Later reflections leave this column of the identity alone. */
            for (int k = steps - 1; k >= 0; --k) if (k <= j) reflect(a, pitch, rows, k, columns + j, AT(rows, k));
            for (int i = 0; i < rows; ++i) c->q[(matrix * rows + i) * kept + j] = narrowed(AT(i, columns + j));
        }
#endif
    }
}
