/* A team of threads factorises a matrix of up to ORDER rows in local memory, with up to SIDES right
   sides beside it. For more of those, `parts` teams take the same matrix. Each row has LANES threads.
   Rows stay where they are, and an exchange only gives two of them each other's position. */
#define TEAM (ORDER * LANES)
#define TEAMS (GROUP_SIZE / TEAM)
/* An odd pitch spreads a column over the banks of local memory. */
#define PITCH ((ORDER + SIDES) | 1)
/* Cholesky's method finds the pivot's row as the conjugate of its column. */
#if IS_CHOLESKY
#define OTHER(j) CONJUGATE(other[(j) * PITCH])
#else
#define OTHER(j) other[j]
#endif

/* Four loads go ahead of their stores, which the compiler cannot know to be elsewhere. */
INLINE void subtract_row(
    SHARED_POINTER VALUE *own, VALUE factor, const SHARED_POINTER VALUE *other, int j, int end
) {
    ROLLED for (; j + 3 * LANES < end; j += 4 * LANES) {
        VALUE next[4];
        EACH(i, 0, 4) next[i] = minus_product(own[j + i * LANES], factor, OTHER(j + i * LANES));
        EACH(i, 0, 4) own[j + i * LANES] = next[i];
    }
    ROLLED for (; j < end; j += LANES) own[j] = minus_product(own[j], factor, OTHER(j));
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED VALUE matrices[TEAMS][ORDER * PITCH];
    const int team = THREAD / TEAM, member = THREAD % TEAM, row = member % ORDER, lane = member / ORDER;
    const int order = (int)c->arguments.order;
    const i64 parts = c->arguments.parts, items = c->arguments.batch * parts;
    /* A team past the end repeats the last one's work, since it must reach every barrier. */
    const bool stores = GROUP * TEAMS + team < items;
    const i64 item = stores ? GROUP * TEAMS + team : items - 1;
    const i64 matrix = parts > 1 ? item / parts : item, first_side = (item - matrix * parts) * SIDES;
    const int sides = (int)(c->arguments.columns - first_side < SIDES ? c->arguments.columns - first_side : SIDES);
    SHARED_POINTER VALUE *a = matrices[team], *own = a + row * PITCH;
    Pivots pivots;
    start_pivots(&pivots);

    /* Neighbouring threads load along a row. */
    if (row < order) for (int i = lane; i < order; i += LANES) a[i * PITCH + row] = matrix_element(c, matrix, i, row);
#if HAS_SIDES
    for (int at = member; at < order * SIDES; at += TEAM) {
        const int i = at / SIDES, j = at % SIDES;
        if (j < sides) a[i * PITCH + order + j] = side_element(c, matrix, i, first_side + j);
    }
#endif
    BARRIER();

#if IS_CHOLESKY
    for (int k = 0; k < order; ++k) {
        const VALUE pivot = a[k * PITCH + k];
        note_pivot(&pivots, pivot, false);
        if (row > k && row < order)
            subtract_row(own, over_real(own[k], real_part(pivot)), a + k, k + 1 + lane, row + 1);
        BARRIER();
    }
    if (stores && row < order) {
        const REAL root = sqrt(real_part(own[row]));
        for (int i = lane; i < order; i += LANES) {
            const VALUE value = i > row ? over_real(a[i * PITCH + row], root) : from_real(i == row ? root : 0);
            store_element(c, matrix, i, row, value);
        }
    }
#else
    /* For each position, its row and the size of that in the next column. The steps alternate
       between two copies, so that one barrier a step is enough. */
    SHARED REAL sizes[TEAMS][2][ORDER];
    SHARED u8 rows[TEAMS][2][ORDER], pivot_rows[TEAMS][ORDER];
    int position = row;
    for (int k = 0; k < order; ++k) {
        if (lane == 0 && position >= k && row < order) {
            sizes[team][k & 1][position] = size_of(own[k]);
            rows[team][k & 1][position] = row;
        }
        BARRIER();
        int chosen = k;
        REAL largest = sizes[team][k & 1][k];
        for (int i = k + 1; i < order; ++i) {
            const REAL size = sizes[team][k & 1][i];
            chosen = size > largest ? i : chosen;
            largest = size > largest ? size : largest;
        }
        const SHARED_POINTER VALUE *other = a + rows[team][k & 1][chosen] * PITCH;
        note_pivot(&pivots, other[k], chosen != k);
        position = position == chosen ? k : position == k ? chosen : position;
        if (lane == 0 && position == k) pivot_rows[team][k] = row;
        if (position > k && row < order)
            subtract_row(own, OVER(own[k], other[k]), other, k + 1 + lane, order + sides);
    }
#if HAS_SIDES
    for (int k = order - 1; k >= 0; --k) {
        BARRIER();
        SHARED_POINTER VALUE *other = a + pivot_rows[team][k] * PITCH;
        if (member < sides) {
            const VALUE x = OVER(other[order + member], other[k]);
            other[order + member] = x;
            if (stores) store_element(c, matrix, k, first_side + member, x);
        }
        BARRIER();
        if (position < k) subtract_row(own, own[k], other, order + lane, order + sides);
    }
#endif
#endif
    if (stores && member == 0 && first_side == 0) store_pivots(c, matrix, &pivots);
}
