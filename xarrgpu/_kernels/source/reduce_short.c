/* Fold rows of LENGTH, each in order on one thread. A thread takes the ROWS that fill PACKS packs,
   and does so RUNS times, a group apart, so that enough loads are in flight. */
#define PACKS (ROWS * LENGTH / WIDTH)
#define EACH_RUN UNROLLED for (int r = 0; r < RUNS; ++r)
#define FIRST_ROW (group_row + (r * GROUP_SIZE + THREAD) * ROWS)

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const index_t group_row = (index_t)GROUP * (RUNS * GROUP_SIZE * ROWS);
    Inputs in[RUNS][PACKS];
    if ((group_row + RUNS * GROUP_SIZE * ROWS) * LENGTH <= (index_t)c->arguments.size && is_aligned(c)) {
        EACH_RUN EACH_PACK load(c, FIRST_ROW * LENGTH + k * WIDTH, true, &in[r][k]);
    } else {
        EACH_RUN EACH_PACK load(c, FIRST_ROW * LENGTH + k * WIDTH, false, &in[r][k]);
    }
    Item item;
    EACH_RUN EACH_PACK EACH_LANE {
        const int row = (k * WIDTH + lane) / LENGTH, place = (k * WIDTH + lane) % LENGTH;
        item = combine(place ? item : start(), lift(evaluate(c, &in[r][k], lane), place));
        if (place == LENGTH - 1 && lane < in[r][k].count) KEEP(FIRST_ROW + row, (FIRST_ROW + row) * LENGTH, item);
    }
}
