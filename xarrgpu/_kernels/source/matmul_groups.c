/* A stack of matrix products. A group of SIDE by SIDE threads computes one TILE by TILE square of
   one product, over one span of the inner axis. Each thread keeps BLOCK by BLOCK sums. */
#define TILE (SIDE * BLOCK)
#define LOADS (TILE * DEPTH / GROUP_SIZE)
/* A thread's rows and columns come in runs of four, which one wide load brings. */
#define PLACE(i, thread) ((i) / 4 * SIDE * 4 + (thread) * 4 + (i) % 4)
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); ++i)

typedef struct __attribute__((aligned(16))) { VALUE lane[4]; } Run;
/* The extra run spreads a column over the banks of local memory. */
typedef struct { Run run[DEPTH][TILE / 4 + 1]; } Panel;

/* One thread's share in copying a panel. A line is a row of the left or a column of the right. */
typedef struct {
    const GLOBAL VALUE *first;
    i64 jump, advance;
    int line, k, line_step, k_step, lines;
} Reader;

INLINE Reader open_reader(const GLOBAL VALUE *corner, i64 line_stride, i64 k_stride, i64 lines) {
    /* Neighbouring threads read along whichever axis is closer in memory. */
    const int along_k = k_stride == 1 || k_stride == -1;
    Reader r;
    r.line = along_k ? THREAD / DEPTH : THREAD % TILE;
    r.k = along_k ? THREAD % DEPTH : THREAD / TILE;
    r.line_step = along_k ? GROUP_SIZE / DEPTH : 0;
    r.k_step = along_k ? 0 : GROUP_SIZE / TILE;
    r.lines = lines < TILE ? (int)lines : TILE;
    r.first = corner + r.line * line_stride + r.k * k_stride;
    r.jump = r.line_step * line_stride + r.k_step * k_stride;
    r.advance = DEPTH * k_stride;
    return r;
}

#define FETCH(held, r, depth)                                                                   \
    EACH(i, LOADS) {                                                                            \
        held[i] = nothing;                                                                      \
        if (r.line + i * r.line_step < r.lines && r.k + i * r.k_step < (depth))                 \
            held[i] = r.first[i * r.jump];                                                      \
    }                                                                                           \
    r.first += r.advance
#define PUBLISH(panel, held, r)                                                                 \
    EACH(i, LOADS)                                                                              \
    ((SHARED_POINTER VALUE *)panel.run[r.k + i * r.k_step])[r.line + i * r.line_step] = held[i]

CROWDED_KERNEL(CROWD) run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED Panel left_panel, right_panel;
    const i64 rows = c->arguments.rows, columns = c->arguments.columns;
    const i64 across = (columns + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
    const i64 first_column = GROUP % across * TILE, first_row = GROUP / across % down * TILE;
    const i64 layer = GROUP / across / down, matrix = layer % c->arguments.batch;
    const i64 start = layer / c->arguments.batch * c->arguments.span;
    i64 remaining = c->arguments.inner - start;
    if (remaining > c->arguments.span) remaining = c->arguments.span;

    Reader left = open_reader(
        c->left + matrix * c->arguments.left_step + first_row * c->arguments.left_line
            + start * c->arguments.left_k,
        c->arguments.left_line, c->arguments.left_k, rows - first_row);
    Reader right = open_reader(
        c->right + matrix * c->arguments.right_step + first_column * c->arguments.right_line
            + start * c->arguments.right_k,
        c->arguments.right_line, c->arguments.right_k, columns - first_column);

    const int x = THREAD % SIDE, y = THREAD / SIDE;
    const VALUE nothing = NOTHING;
    VALUE sums[BLOCK][BLOCK], next_left[LOADS], next_right[LOADS];
    EACH(i, BLOCK) EACH(j, BLOCK) sums[i][j] = nothing;

    int depth = remaining < DEPTH ? (int)remaining : DEPTH;
    FETCH(next_left, left, depth);
    FETCH(next_right, right, depth);
    while (remaining > 0) {
        PUBLISH(left_panel, next_left, left);
        PUBLISH(right_panel, next_right, right);
        BARRIER();
        /* The next panels travel while these are multiplied. */
        remaining -= DEPTH;
        depth = remaining < DEPTH ? (int)remaining : DEPTH;
        FETCH(next_left, left, depth);
        FETCH(next_right, right, depth);
        OVER_DEPTH for (int k = 0; k < DEPTH; ++k) {
            Run a[BLOCK / 4], b[BLOCK / 4];
            EACH(i, BLOCK / 4) {
                a[i] = left_panel.run[k][i * SIDE + y];
                b[i] = right_panel.run[k][i * SIDE + x];
            }
            EACH(i, BLOCK) EACH(j, BLOCK) {
                sums[i][j] = MULTIPLY_ADD(a[i / 4].lane[i % 4], b[j / 4].lane[j % 4], sums[i][j]);
            }
        }
        BARRIER();
    }

    GLOBAL VALUE *corner = c->result + (layer * rows + first_row) * columns + first_column;
    EACH(i, BLOCK) EACH(j, BLOCK) {
        if (PLACE(i, y) < left.lines && PLACE(j, x) < right.lines)
            corner[PLACE(i, y) * columns + PLACE(j, x)] = sums[i][j];
    }
}
