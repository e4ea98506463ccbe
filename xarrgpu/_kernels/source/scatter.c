/* Deliver each flagged value to its offset. A thread's PACKS values are all loaded first. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const index_t span = (index_t)c->arguments.span, size = (index_t)c->arguments.size;
    for (index_t step = 0; step < span; ++step) {
        const index_t first = ((index_t)GROUP * span + step) * PACKS * GROUP_SIZE + THREAD;
        if (first >= size) return;
        Inputs in[PACKS];
        Results results[PACKS];
        EACH_PACK load(c, first + k * GROUP_SIZE, k == 0, &in[k]);
        EACH_PACK results[k] = evaluate(c, &in[k], 0);
        EACH_PACK if (in[k].count && results[k].value2)
            deliver((GLOBAL STORED *)c->target + results[k].value1, results[k].value0);
    }
}
