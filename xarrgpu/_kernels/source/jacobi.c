/* A group diagonalises one matrix in local memory by Jacobi's rotations. A Hermitian one is rotated
   from both sides. Any other, which must not be wide, has its columns rotated until they are
   orthogonal, and their lengths are then its singular values. The rotations gather in an identity
   below the matrix. Each round takes disjoint pairs of columns, with LANES threads for each. */
#define AT(i, j) a[(j) * pitch + (i)]
#define EACH_OWN(i, count) for (int i = lane; i < (count); i += LANES)
#define EPSILON 0x1p-53
#define MOST_SWEEPS 30
/* Between these, an element's fourth power is within range. */
#define IS_ORDINARY(size) ((size) == 0 || ((size) > 1e-50 && (size) < 1e50))

INLINE void rotate_pair(SHARED_POINTER VALUE *first, SHARED_POINTER VALUE *second, REAL cosine, VALUE sine) {
    const VALUE x = *first, y = *second;
    *first = minus_product(times_real(x, cosine), CONJUGATE(sine), y);
    *second = minus_product(times_real(y, cosine), times_real(sine, -1), x);
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED VALUE a[CAPACITY], products[GROUP_SIZE];
    SHARED REAL firsts[GROUP_SIZE], seconds[GROUP_SIZE];
    SHARED int last_rotated;
    const i64 matrix = GROUP;
    const int rows = (int)c->arguments.rows, columns = (int)c->arguments.columns;
    const int height = rows + HAS_VECTORS * columns, pitch = height | 1;
    const int pair = THREAD / LANES, lane = THREAD % LANES, rounds = (columns + 1) / 2 * 2 - 1;

    REAL largest = 0;
    for (int at = THREAD; at < height * columns; at += GROUP_SIZE) {
        const int i = at / columns, j = at % columns;
        VALUE value = from_real(i - rows == j ? 1 : 0);
        if (i < rows) {
            const bool is_mirrored = IS_HERMITIAN && (c->arguments.is_upper ? i > j : i < j);
            value = is_mirrored ? CONJUGATE(matrix_element(c, matrix, j, i)) : matrix_element(c, matrix, i, j);
            if (IS_HERMITIAN && i == j) value = from_real(real_part(value));
            largest = IS_ORDINARY(size_of(value)) ? fmax(largest, size_of(value)) : (REAL)INFINITE;
        }
        AT(i, j) = value;
    }
    firsts[THREAD] = largest;
    if (THREAD == 0) last_rotated = -1;
    BARRIER();
    for (int t = 0; t < GROUP_SIZE; ++t) largest = fmax(largest, firsts[t]);
    const REAL negligible = (EPSILON * largest) * (EPSILON * largest);
    const int sweeps = isfinite(largest) ? MOST_SWEEPS : 0;
    bool is_done = false;
    BARRIER();

    for (int sweep = 0; sweep < sweeps && !is_done; ++sweep) {
        for (int turn = 0; turn < rounds; ++turn) {
            /* As in a tournament, one column stays and the others go round. */
            const int p = pair == 0 ? rounds : turn + pair - (turn + pair < rounds ? 0 : rounds);
            const int q = turn - pair + (turn < pair ? rounds : 0);
            const bool is_paired = 2 * pair < rounds && p < columns;
            REAL first = 0, second = 0;
            VALUE product = from_real(0);
#if IS_HERMITIAN
            if (is_paired) {
                first = real_part(AT(p, p));
                second = real_part(AT(q, q));
                product = AT(p, q);
            }
            BARRIER();
            const REAL square = squared_modulus(product);
            const bool rotates = square > EPSILON * EPSILON * fabs(first * second) && square > negligible / 1024;
#else
            if (is_paired) EACH_OWN(i, rows) {
                first += squared_modulus(AT(i, p));
                second += squared_modulus(AT(i, q));
                product = PLUS(product, TIMES(CONJUGATE(AT(i, p)), AT(i, q)));
            }
            firsts[THREAD] = first;
            seconds[THREAD] = second;
            products[THREAD] = product;
            BARRIER();
            first = second = 0;
            product = from_real(0);
            EACH(t, 0, LANES) {
                first += firsts[pair * LANES + t];
                second += seconds[pair * LANES + t];
                product = PLUS(product, products[pair * LANES + t]);
            }
            const REAL square = squared_modulus(product);
            const bool rotates = square > 4 * rows * EPSILON * EPSILON * first * second && fmin(first, second) > negligible;
#endif
            const REAL gap = (second - first) / 2, root = gap + copysign(sqrt(gap * gap + square), gap);
            const REAL scale = copysign(rsqrt(root * root + square), root), cosine = root * scale;
            const VALUE sine = times_real(product, scale);
            if (rotates) {
                EACH_OWN(i, height) rotate_pair(&AT(i, p), &AT(i, q), cosine, sine);
                if (lane == 0) last_rotated = sweep;
            }
            BARRIER();
#if IS_HERMITIAN
            if (rotates) EACH_OWN(j, columns) {
                if (j == p || j == q) {
                    AT(j, j) = from_real(j == p ? first - square / root : second + square / root);
                    AT(p + q - j, j) = from_real(0);
                } else {
                    rotate_pair(&AT(p, j), &AT(q, j), cosine, CONJUGATE(sine));
                }
            }
            BARRIER();
#endif
        }
        is_done = last_rotated < sweep;
    }

    /* Each column has a thread, since a pair has at least two. */
    REAL value = 0;
    if (THREAD < columns) {
        if (!IS_HERMITIAN) for (int i = 0; i < rows; ++i) value += squared_modulus(AT(i, THREAD));
        firsts[THREAD] = value = IS_HERMITIAN ? real_part(AT(THREAD, THREAD)) : sqrt(value);
    }
    BARRIER();
    int rank = 0;
    for (int j = 0; j < columns; ++j) {
        rank += firsts[j] == value ? j < THREAD : (firsts[j] < value) == IS_HERMITIAN;
        /* What is left of a negligible column has no direction. */
        if (HAS_VECTORS && !IS_HERMITIAN && firsts[j] * firsts[j] <= 2 * negligible) is_done = false;
    }
    if (THREAD == 0) c->is_done[matrix] = is_done;
    if (THREAD >= columns || !is_done) return;
    c->values[matrix * columns + rank] = value;
#if HAS_VECTORS && IS_HERMITIAN
    for (int i = 0; i < rows; ++i) c->vectors[(matrix * rows + i) * columns + rank] = narrowed(AT(rows + i, THREAD));
#elif HAS_VECTORS
    for (int i = 0; i < rows; ++i) c->u[(matrix * rows + i) * columns + rank] = narrowed(over_real(AT(i, THREAD), value));
    for (int i = 0; i < columns; ++i)
        c->vh[(matrix * columns + rank) * columns + i] = narrowed(CONJUGATE(AT(rows + i, THREAD)));
#endif
}
