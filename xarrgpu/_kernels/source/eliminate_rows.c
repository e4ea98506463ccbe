/* Applies the factors of the square at row and column `first` to its BLOCK rows, in the columns
   from `start`. Going down, that is the exchanges and the multipliers. Going up, it is the upper
   triangle, and gives those rows of the solution. A group takes SPAN columns. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED VALUE top[BLOCK][BLOCK];
    const i64 order = c->arguments.order, pitch = order + c->arguments.columns, first = c->arguments.first;
    const i64 across = (pitch - c->arguments.start + SPAN - 1) / SPAN, matrix = GROUP / across;
    const i64 left = c->arguments.start + GROUP % across * SPAN;
    const int height = (int)(order - first < BLOCK ? order - first : BLOCK);
    GLOBAL VALUE *rows = c->work + (matrix * order + first) * pitch;
    for (int at = THREAD; at < height * BLOCK; at += GROUP_SIZE)
        if (at % BLOCK < height) top[at / BLOCK][at % BLOCK] = rows[at / BLOCK * pitch + first + at % BLOCK];
    BARRIER();

    for (i64 column = left + THREAD; column < left + SPAN && column < pitch; column += GROUP_SIZE) {
        GLOBAL VALUE *own = rows + column;
        VALUE x[BLOCK];
        for (int k = 0; k < height; ++k) x[k] = own[k * pitch];
        if (HAS_SIDES && c->arguments.goes_up) {
            for (int k = height - 1; k >= 0; --k) {
                VALUE value = x[k];
                for (int t = height - 1; t > k; --t) value = minus_product(value, top[k][t], x[t]);
                own[k * pitch] = x[k] = OVER(value, top[k][k]);
                store_element(c, matrix, first + k, column - order, x[k]);
            }
            continue;
        }
#if !IS_CHOLESKY
        for (int k = 0; k < height; ++k) {
            const i64 other = c->exchanges[matrix * order + first + k] - first;
            const VALUE displaced = x[k];
            if (other < height) {
                x[k] = x[other];
                x[other] = displaced;
            } else {
                x[k] = own[other * pitch];
                own[other * pitch] = displaced;
            }
        }
#endif
        for (int k = 0; k < height; ++k) {
            VALUE value = x[k];
            for (int t = 0; t < k; ++t) value = minus_product(value, top[k][t], x[t]);
            own[k * pitch] = x[k] = value;
#if IS_CHOLESKY
            const REAL pivot = real_part(top[k][k]);
            c->panel[(matrix * BLOCK + k) * order + column - first] = over_real(CONJUGATE(value), pivot);
            store_element(c, matrix, column, first + k, over_real(value, sqrt(pivot)));
            store_element(c, matrix, first + k, column, from_real(0));
#endif
        }
    }
}
