/* A stack of matrix products, on a CPU. A work-item computes one TILE by TILE square of one
   product, over one span of the inner axis, from panels that it copies into its cache. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const i64 rows = c->arguments.rows, columns = c->arguments.columns;
    const i64 across = (columns + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
    const i64 first_column = GROUP % across * TILE, first_row = GROUP / across % down * TILE;
    if (IS_UPPER && first_column + TILE <= first_row) return;
    const i64 layer = GROUP / across / down, matrix = layer % c->arguments.batch;
    const i64 start = layer / c->arguments.batch * c->arguments.span;
    const i64 end = min(start + c->arguments.span, c->arguments.inner);
    const int height = min(rows - first_row, (i64)TILE);
    const int width = min(columns - first_column, (i64)TILE);
    const GLOBAL VALUE *left = c->left + LEFT_MATRIX(matrix);
    const GLOBAL VALUE *right = c->right + RIGHT_MATRIX(matrix);
    const i64 pitch = c->arguments.result_line;
    GLOBAL VALUE *corner = c->result + layer * c->arguments.result_step + first_row * pitch + first_column;

    const VALUE nothing = NOTHING;
    VALUE sums[TILE][TILE], panel[DEPTH][TILE];
    for (int i = 0; i < height; ++i) {
        for (int j = 0; j < TILE; ++j) sums[i][j] = nothing;
        if (IS_UPDATE) for (int j = 0; j < width; ++j) sums[i][j] = corner[i * pitch + j];
    }

    for (i64 first = start; first < end; first += DEPTH) {
        const int depth = min(end - first, (i64)DEPTH);
        i64 offsets[DEPTH];
        for (int k = 0; k < depth; ++k) {
            const GLOBAL VALUE *line = right + RIGHT_INNER(first + k);
            for (int j = 0; j < width; ++j) panel[k][j] = line[RIGHT_LINE(first_column + j)];
            for (int j = width; j < TILE; ++j) panel[k][j] = nothing;
            offsets[k] = LEFT_INNER(first + k);
        }
        for (int i = 0; i < height; ++i) {
            const GLOBAL VALUE *line = left + LEFT_LINE(first_row + i);
            /* Unrolled, a row of sums stays in vector registers. */
            VALUE row[TILE];
            UNROLLED for (int j = 0; j < TILE; ++j) row[j] = sums[i][j];
            for (int k = 0; k < depth; ++k) {
                const VALUE factor = line[offsets[k]];
                UNROLLED for (int j = 0; j < TILE; ++j)
                    row[j] = MULTIPLY_ADD(factor, panel[k][j], row[j]);
            }
            UNROLLED for (int j = 0; j < TILE; ++j) sums[i][j] = row[j];
        }
    }

    for (int i = 0; i < height; ++i)
        for (int j = 0; j < width; ++j) corner[i * pitch + j] = sums[i][j];
}
