/* Each thread factorises RUN matrices of ORDER rows, one at a time and in its registers. `parts`
   threads do so for one matrix if it has many right sides, and share those out.

   Whether a singular matrix gives a pivot of exactly zero depends on rounding. So the steps are
   those of OpenBLAS: a column at a time, sums before differences, and a pivot's reciprocal. */
#define SQUARE(a) VALUE a[ORDER][ORDER]
#define WIDTH (IS_SOLVE ? (int)c->arguments.columns : ORDER)
/* If STAGED, the results pass through local memory, so that their stores coalesce. */
#if STAGED
#define KEEP(i, j, value) staged[(i) * WIDTH + (j)] = narrowed(value)
#else
#define KEEP(i, j, value) store_element(c, matrix, i, j, value)
#endif

#if IS_CHOLESKY
INLINE void eliminate(const Context *c, i64 matrix, i64 part, SHARED_POINTER STORED *staged) {
    SQUARE(a);
    Pivots pivots;
    start_pivots(&pivots);
    EACH(i, 0, ORDER) EACH(j, 0, ORDER) a[i][j] = j <= i ? matrix_element(c, matrix, i, j) : from_real(0);
    EACH(j, 0, ORDER) {
        EACH(i, 0, ORDER) if (i >= j && j) {
            VALUE sum = from_real(0);
            EACH(t, 0, ORDER) if (t < j) sum = PLUS(sum, TIMES(a[i][t], CONJUGATE(a[j][t])));
            a[i][j] = MINUS(a[i][j], sum);
        }
        note_pivot(&pivots, a[j][j], false);
        const REAL root = sqrt(real_part(a[j][j])), reciprocal = 1 / root;
        a[j][j] = from_real(root);
        EACH(i, 0, ORDER) if (i > j) a[i][j] = times_real(a[i][j], reciprocal);
    }
    EACH(i, 0, ORDER) EACH(j, 0, ORDER) KEEP(i, j, a[i][j]);
    store_pivots(c, matrix, &pivots);
}
#else
/* An index that varied would move the matrix out of the registers. */
#define EXCHANGE_IF(is_chosen, Type, x, y) { const Type was = x; x = is_chosen ? y : was; y = is_chosen ? was : y; }

INLINE void eliminate(const Context *c, i64 matrix, i64 part, SHARED_POINTER STORED *staged) {
    SQUARE(a);
    int rows[ORDER];
    Pivots pivots;
    start_pivots(&pivots);
    EACH(i, 0, ORDER) {
        rows[i] = i;
        EACH(j, 0, ORDER) a[i][j] = matrix_element(c, matrix, i, j);
    }
    EACH(j, 0, ORDER) {
        EACH(i, 1, ORDER) if (j) {
            VALUE sum = TIMES(a[i][0], a[0][j]);
            EACH(t, 1, ORDER) if (t < i && t < j) sum = PLUS(sum, TIMES(a[i][t], a[t][j]));
            a[i][j] = MINUS(a[i][j], sum);
        }
        int chosen = j;
        REAL largest = size_of(a[j][j]);
        EACH(i, 0, ORDER) if (i > j && size_of(a[i][j]) > largest) {
            chosen = i;
            largest = size_of(a[i][j]);
        }
        EACH(i, 0, ORDER) if (i > j) {
            EXCHANGE_IF(i == chosen, int, rows[i], rows[j]);
            EACH(t, 0, ORDER) EXCHANGE_IF(i == chosen, VALUE, a[i][t], a[j][t]);
        }
        note_pivot(&pivots, a[j][j], chosen != j);
        /* The reciprocal of a pivot near either end of the range would be infinite or subnormal. */
        const REAL scale = largest < 0x1p-100f ? 0x1p64f : largest > 0x1p100f ? 0x1p-64f : 1;
        const VALUE reciprocal = OVER(from_real(1), times_real(a[j][j], scale));
        EACH(i, 0, ORDER) if (i > j) a[i][j] = TIMES(times_real(a[i][j], scale), reciprocal);
    }
    if (part == 0) store_pivots(c, matrix, &pivots);
#if HAS_SIDES
    ROLLED for (i64 column = part; column < c->arguments.columns; column += c->arguments.parts) {
        VALUE x[ORDER];
        EACH(i, 0, ORDER) x[i] = side_element(c, matrix, rows[i], column);
        EACH(i, 0, ORDER) EACH(t, 0, ORDER) if (t < i) x[i] = minus_product(x[i], a[i][t], x[t]);
        UNROLLED for (int i = ORDER - 1; i >= 0; --i) {
            EACH(t, 0, ORDER) if (t > i) x[i] = minus_product(x[i], a[i][t], x[t]);
            x[i] = OVER(x[i], a[i][i]);
        }
        EACH(i, 0, ORDER) KEEP(i, column, x[i]);
    }
#endif
}
#endif

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
#if STAGED
    SHARED STORED staged[GROUP_SIZE][ORDER * ORDER | 1];
    const i64 first = GROUP * GROUP_SIZE, left = c->arguments.batch - first;
    if (THREAD < left) eliminate(c, first + THREAD, 0, staged[THREAD]);
    BARRIER();
    const int size = ORDER * WIDTH, count = size * (int)(left < GROUP_SIZE ? left : GROUP_SIZE);
    for (int at = THREAD; at < count; at += GROUP_SIZE) c->result[first * size + at] = staged[at / size][at % size];
#else
    const i64 first = (GROUP * GROUP_SIZE + THREAD) * RUN, parts = IS_SOLVE ? c->arguments.parts : 1;
    ROLLED for (i64 item = first; item < first + RUN && item < c->arguments.batch * parts; ++item) {
        const i64 matrix = parts > 1 ? item / parts : item;
        eliminate(c, matrix, item - matrix * parts, 0);
    }
#endif
}
