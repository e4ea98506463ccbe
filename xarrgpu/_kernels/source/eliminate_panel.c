/* One step of blocked elimination: a group factorises BLOCK columns of one matrix, from row and
   column `first`. Their top square goes back to the work area, as the multipliers and the upper
   triangle. The multipliers below it stay in `panel`, which holds columns, so that loads coalesce.
   Cholesky's method takes only the square, whose rows give it the multipliers. */
#define FINALISTS (GROUP_SIZE < 16 ? GROUP_SIZE : 16)
/* A thread has so many loads in flight, since one group cannot hide their latency otherwise. */
#define RUN 16
#define PANEL(i, j) panel[(j) * order + (i)]
#define EACH_OWN(i, from, to) for (int i = THREAD; i < (to); i += GROUP_SIZE) if (i >= (from))

typedef VALUE Line[BLOCK + 1];

/* Subtract the rows above from row `k` of the square. */
INLINE void finish_row(SHARED_POINTER Line *top, int k, int from, int width) {
    EACH_OWN(j, from, width) {
        VALUE value = top[k][j];
        for (int t = 0; t < k; ++t) value = minus_product(value, top[k][t], top[t][j]);
        top[k][j] = value;
    }
}

/* The first of the largest, as in a search from the top. */
INLINE void compete(REAL *largest, int *chosen, REAL size, int row) {
    const bool wins = (size > *largest) | ((size == *largest) & (row < *chosen));
    *largest = wins ? size : *largest;
    *chosen = wins ? row : *chosen;
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED Line top[BLOCK];
    const i64 order = c->arguments.order, pitch = order + c->arguments.columns, first = c->arguments.first;
    const i64 matrix = GROUP;
    const int height = (int)(order - first), width = height < BLOCK ? height : BLOCK;
    GLOBAL VALUE *work = c->work + matrix * order * pitch, *corner = work + first * pitch + first;
    GLOBAL i32 *exchanges = c->exchanges + matrix * order;

#if IS_CHOLESKY
    EACH_OWN(at, 0, width * BLOCK) if (at % BLOCK < width) top[at / BLOCK][at % BLOCK] = corner[at / BLOCK * pitch + at % BLOCK];
    for (int k = 0; k < width; ++k) {
        BARRIER();
        finish_row(top, k, k, width);
        BARRIER();
        const REAL pivot = real_part(top[k][k]), root = sqrt(pivot);
        EACH_OWN(j, 0, width) {
            if (j > k) top[j][k] = over_real(CONJUGATE(top[k][j]), pivot);
            const VALUE value = j > k ? over_real(top[k][j], root) : from_real(j == k ? root : 0);
            store_element(c, matrix, first + j, first + k, value);
        }
    }
    BARRIER();
#else
    SHARED REAL sizes[GROUP_SIZE + FINALISTS];
    SHARED int rows[GROUP_SIZE + FINALISTS];
    GLOBAL VALUE *panel = c->panel + matrix * BLOCK * order;
    EACH_OWN(i, 0, height) for (int j = 0; j < width; j += RUN) {
        VALUE run[RUN];
        EACH(t, 0, RUN) run[t] = corner[i * pitch + (j + t < width ? j + t : j)];
        EACH(t, 0, RUN) PANEL(i, j + t) = run[t];
    }
    for (int k = 0; k < width; ++k) {
        /* Column `k` takes all the earlier ones now, so each is written only twice. */
        REAL largest = -1;
        int chosen = k;
        EACH_OWN(i, k, height) {
            VALUE value = PANEL(i, k);
            if (k) {
                const VALUE last = PANEL(i, k - 1);
                for (int j = 0; j < k - 1; j += RUN) {
                    VALUE run[RUN];
                    EACH(t, 0, RUN) run[t] = PANEL(i, j + t < k ? j + t : j);
                    EACH(t, 0, RUN) if (j + t < k - 1) value = minus_product(value, run[t], top[j + t][k]);
                }
                const VALUE multiplier = OVER(last, top[k - 1][k - 1]);
                PANEL(i, k - 1) = multiplier;
                PANEL(i, k) = value = minus_product(value, multiplier, top[k - 1][k]);
            }
            /* Such a search never moves to a NaN, nor on from one. */
            const REAL size = size_of(value);
            compete(&largest, &chosen, i == k && size != size ? INFINITE : size, i);
        }
        sizes[THREAD] = largest;
        rows[THREAD] = chosen;
        GLOBAL_BARRIER();
        if (THREAD < FINALISTS) {
            EACH(t, 1, GROUP_SIZE / FINALISTS)
                compete(&largest, &chosen, sizes[t * FINALISTS + THREAD], rows[t * FINALISTS + THREAD]);
            sizes[GROUP_SIZE + THREAD] = largest;
            rows[GROUP_SIZE + THREAD] = chosen;
        }
        BARRIER();
        if (THREAD < width) {
            EACH(t, GROUP_SIZE, GROUP_SIZE + FINALISTS) compete(&largest, &chosen, sizes[t], rows[t]);
            EACH_OWN(j, 0, width) {
                const VALUE displaced = PANEL(k, j);
                top[k][j] = PANEL(chosen, j);
                PANEL(chosen, j) = displaced;
            }
            if (THREAD == 0) exchanges[first + k] = (int)first + chosen;
        }
        GLOBAL_BARRIER();
        finish_row(top, k, k + 1, width);
        BARRIER();
    }
    EACH_OWN(i, width, height) PANEL(i, width - 1) = OVER(PANEL(i, width - 1), top[width - 1][width - 1]);
#endif
    EACH_OWN(at, 0, width * BLOCK) if (at % BLOCK < width) corner[at / BLOCK * pitch + at % BLOCK] = top[at / BLOCK][at % BLOCK];
    GLOBAL_BARRIER();
    if (THREAD == 0 && height == width) {
        Pivots pivots;
        start_pivots(&pivots);
        for (i64 k = 0; k < order; ++k) note_pivot(&pivots, work[k * pitch + k], !IS_CHOLESKY && exchanges[k] != k);
        store_pivots(c, matrix, &pivots);
    }
}
