/* A stack of matrix products. A group of DOWN by ACROSS threads computes one HEIGHT by WIDTH tile
   of one product, over one span of the inner axis. Each thread keeps BLOCK by BLOCK sums. */
#define HEIGHT (DOWN * BLOCK)
#define WIDTH (ACROSS * BLOCK)
#define LOADS(tile) ((tile) * DEPTH / GROUP_SIZE)
/* A thread's rows and columns come in runs of 16 bytes, which one wide load brings. */
#define RUN (16 / (int)sizeof(VALUE))
#define PLACE(i, thread, side) ((i) / RUN * (side) * RUN + (thread) * RUN + (i) % RUN)
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); ++i)

typedef struct __attribute__((aligned(16))) { VALUE lane[RUN]; } Run;
/* The extra run spreads a column over the banks of local memory. */
#define PANEL(tile) union { Run run[DEPTH][(tile) / RUN + 1]; VALUE value[DEPTH][(tile) + RUN]; }

/* One thread's share in copying a panel. A line is a row of the left or a column of the right. */
typedef struct {
    const GLOBAL VALUE *first;
    /* With even strides: from one load to the next, and from one panel to the next. */
    i64 jump, advance;
    /* With others: where the tile and the panel start. */
    i64 first_line, first_k;
    int line, k, line_step, k_step, lines;
} Reader;

INLINE Reader open_reader(
    const GLOBAL VALUE *matrix, int tile, i64 first_line, i64 lines, i64 line_stride, i64 first_k, i64 k_stride
) {
    /* Neighbouring threads read along whichever axis is closer in memory. */
    const int along_k = fabs((float)k_stride) <= fabs((float)line_stride);
    Reader r;
    r.line = along_k ? THREAD / DEPTH : THREAD % tile;
    r.k = along_k ? THREAD % DEPTH : THREAD / tile;
    r.line_step = along_k ? GROUP_SIZE / DEPTH : 0;
    r.k_step = along_k ? 0 : GROUP_SIZE / tile;
    r.lines = lines - first_line < tile ? (int)(lines - first_line) : tile;
    r.first_line = first_line;
    r.first_k = first_k;
    r.first = matrix;
    if (IS_EVEN) r.first += (first_line + r.line) * line_stride + (first_k + r.k) * k_stride;
    r.jump = r.line_step * line_stride + r.k_step * k_stride;
    r.advance = DEPTH * k_stride;
    return r;
}

#define FETCH(held, r, tile, LINE, INNER)                                                       \
    EACH(i, LOADS(tile)) {                                                                      \
        const int line = r.line + i * r.line_step, k = r.k + i * r.k_step;                      \
        held[i] = nothing;                                                                      \
        if (line < r.lines && k < depth)                                                        \
            held[i] = r.first[IS_EVEN ? i * r.jump : LINE(r.first_line + line) + INNER(r.first_k + k)]; \
    }                                                                                           \
    if (IS_EVEN) r.first += r.advance; else r.first_k += DEPTH
#define FETCH_BOTH()                                                                            \
    depth = remaining < DEPTH ? (int)remaining : DEPTH;                                         \
    FETCH(next_left, left, HEIGHT, LEFT_LINE, LEFT_INNER);                                      \
    FETCH(next_right, right, WIDTH, RIGHT_LINE, RIGHT_INNER)
#define PUBLISH(panel, held, r, tile)                                                           \
    EACH(i, LOADS(tile)) panel.value[r.k + i * r.k_step][r.line + i * r.line_step] = held[i]
#define EACH_SUM                                                                                \
    EACH(i, BLOCK) EACH(j, BLOCK) if (PLACE(i, y, DOWN) < left.lines && PLACE(j, x, ACROSS) < right.lines)
#define RESULT corner[PLACE(i, y, DOWN) * pitch + PLACE(j, x, ACROSS)]

CROWDED_KERNEL(CROWD) run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED PANEL(HEIGHT) left_panel;
    SHARED PANEL(WIDTH) right_panel;
    const i64 rows = c->arguments.rows, columns = c->arguments.columns;
    const i64 across = (columns + WIDTH - 1) / WIDTH, down = (rows + HEIGHT - 1) / HEIGHT;
    const i64 first_column = GROUP % across * WIDTH, first_row = GROUP / across % down * HEIGHT;
    if (IS_UPPER && first_column + WIDTH <= first_row) return;
    const i64 layer = GROUP / across / down, matrix = layer % c->arguments.batch;
    const i64 start = layer / c->arguments.batch * c->arguments.span;
    i64 remaining = c->arguments.inner - start;
    if (remaining > c->arguments.span) remaining = c->arguments.span;

    Reader left = open_reader(
        c->left + LEFT_MATRIX(matrix), HEIGHT, first_row, rows, LEFT_LINE(1), start, LEFT_INNER(1));
    Reader right = open_reader(
        c->right + RIGHT_MATRIX(matrix), WIDTH, first_column, columns, RIGHT_LINE(1), start, RIGHT_INNER(1));

    const int x = THREAD % ACROSS, y = THREAD / ACROSS;
    const i64 pitch = c->arguments.result_line;
    GLOBAL VALUE *corner = c->result + layer * c->arguments.result_step + first_row * pitch + first_column;
    const VALUE nothing = NOTHING;
    VALUE sums[BLOCK][BLOCK], next_left[LOADS(HEIGHT)], next_right[LOADS(WIDTH)];
    EACH(i, BLOCK) EACH(j, BLOCK) sums[i][j] = nothing;
#if IS_UPDATE
    EACH_SUM sums[i][j] = RESULT;
#endif

    int depth;
    FETCH_BOTH();
    while (remaining > 0) {
        PUBLISH(left_panel, next_left, left, HEIGHT);
        PUBLISH(right_panel, next_right, right, WIDTH);
        BARRIER();
        /* The next panels travel while these are multiplied. */
        remaining -= DEPTH;
        FETCH_BOTH();
        OVER_DEPTH for (int k = 0; k < DEPTH; ++k) {
            Run a[BLOCK / RUN], b[BLOCK / RUN];
            EACH(i, BLOCK / RUN) {
                a[i] = left_panel.run[k][i * DOWN + y];
                b[i] = right_panel.run[k][i * ACROSS + x];
            }
            EACH(i, BLOCK) EACH(j, BLOCK) {
                sums[i][j] = MULTIPLY_ADD(a[i / RUN].lane[i % RUN], b[j / RUN].lane[j % RUN], sums[i][j]);
            }
        }
        BARRIER();
    }

    EACH_SUM RESULT = sums[i][j];
}
