/* Reduce on a GPU. Stage 0 totals `span` rows of packs in each group, and stage 1 the groups.
   The order of combination depends on the size alone, so every run gives the same bits. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED Item rake[RAKE_ITEMS];
    GLOBAL Item *partials = (GLOBAL Item *)c->scratch;
    Item lanes[WIDTH];
    EACH_LANE lanes[lane] = NEUTRAL;

    if (c->arguments.stage == 0) {
        const index_t positions = (index_t)c->arguments.span * GROUP_SIZE * WIDTH;
        const index_t first = (index_t)GROUP * positions;
        const index_t end = min(first + positions, (index_t)c->arguments.size);
        for (index_t start = first; start < end; start += TILE) {
            Inputs in[PACKS];
            load_tile(c, start, in);
            EACH_PACK EACH_LANE {
                const Item item = ITEM(evaluate(c, &in[k], lane));
                if (IS_INSIDE(start)) lanes[lane] = combine(lanes[lane], item);
            }
        }
    } else {
        const index_t parts = (index_t)c->arguments.parts;
        for (index_t start = THREAD; start < parts; start += GROUP_SIZE * WIDTH) {
            EACH_LANE {
                const index_t part = start + lane * GROUP_SIZE;
                if (part < parts) lanes[lane] = combine(lanes[lane], partials[part]);
            }
        }
    }

    EACH_LANE if (lane) lanes[0] = combine(lanes[0], lanes[lane]);
    Item total;
    scan_group(lanes[0], rake, &total);
    if (THREAD == 0) {
        if (c->arguments.stage == 1 || c->arguments.parts == 1) *(GLOBAL Item *)c->total = total;
        else partials[GROUP] = total;
    }
}
