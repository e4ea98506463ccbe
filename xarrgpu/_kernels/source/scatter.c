/* Deliver each flagged value to its offset. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const index_t span = (index_t)c->arguments.span;
    for (index_t k = 0; k < span; ++k) {
        const index_t position = ((index_t)GROUP * span + k) * GROUP_SIZE + THREAD;
        if (position >= c->arguments.size) return;
        Inputs in;
        load(c, position, true, &in);
        const Results results = evaluate(c, &in, 0);
        if (results.value2) deliver((GLOBAL STORED *)c->target + results.value1, results.value0);
    }
}
