/* Fold rows of LENGTH, each in order on one thread. A thread takes the ROWS that fill its packs. */
#define PACKS (ROWS * LENGTH / WIDTH)

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const i64 thread = GROUP * GROUP_SIZE + THREAD;
    if (thread * ROWS * LENGTH >= c->arguments.size) return;
    const index_t first_row = (index_t)thread * ROWS, position = first_row * LENGTH;
    Inputs in[PACKS];
    if (position + ROWS * LENGTH <= (index_t)c->arguments.size && is_aligned(c)) {
        EACH_PACK load(c, position + k * WIDTH, true, &in[k]);
    } else {
        EACH_PACK load(c, position + k * WIDTH, false, &in[k]);
    }
    Item item;
    EACH_PACK EACH_LANE {
        const int row = (k * WIDTH + lane) / LENGTH, place = (k * WIDTH + lane) % LENGTH;
        item = combine(place ? item : start(), lift(evaluate(c, &in[k], lane), place));
        if (place == LENGTH - 1 && lane < in[k].count) keep(c, first_row + row, item);
    }
}
