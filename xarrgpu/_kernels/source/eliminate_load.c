/* Copies each matrix to the work area, with its right sides beside it. A group takes SPAN columns
   of BLOCK rows. Cholesky's method gets the transpose, and works on the upper triangle. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const i64 order = c->arguments.order, pitch = order + c->arguments.columns;
    const i64 across = (pitch + SPAN - 1) / SPAN, down = (order + BLOCK - 1) / BLOCK;
    const i64 left = GROUP % across * SPAN, top = GROUP / across % down * BLOCK, matrix = GROUP / across / down;
    for (i64 i = top; i < top + BLOCK && i < order; ++i)
        for (i64 j = left + THREAD; j < left + SPAN && j < pitch; j += GROUP_SIZE)
            c->work[(matrix * order + i) * pitch + j] =
                IS_CHOLESKY ? matrix_element(c, matrix, j, i)
                : j < order ? matrix_element(c, matrix, i, j)
                : side_element(c, matrix, i, j - order);
}
