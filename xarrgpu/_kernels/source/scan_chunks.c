/* Scan on a CPU device. Stage 0 totals each chunk; stage 1 scans it from the chunks before. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    if (c->arguments.stage == 0) {
        ((GLOBAL Item *)c->scratch)[GROUP] = chunk_total(c);
        return;
    }
    OPEN_CHUNK;
    const Item carry = total_of_chunks(c, (index_t)GROUP);
    Item blocks = NEUTRAL;
    EACH_BLOCK {
        const Item before = combine(carry, blocks);
        Item running = NEUTRAL;
        EACH_POSITION_IN_BLOCK {
            Inputs in;
            Outputs out;
            load_at(c, position, whole_end, &in);
            EACH_LANE if (lane < in.count) {
                Results results = evaluate(c, &in, lane);
#if COMPACT
                const i64 place = combine(before, running);
                if (ITEM(results) && place < c->arguments.room)
                    ((GLOBAL KEPT *)c->kept)[place * c->arguments.kept_stride] = TO_KEPT(results.value0);
                running = combine(running, ITEM(results));
#else
                running = combine(running, ITEM(results));
                results.value0 = combine(before, running);
                put(&out, lane, results);
#endif
            }
            store_at(c, position, whole_end, &out);
        }
        blocks = combine(blocks, running);
    }
#if COMPACT
    if (GROUP == c->arguments.parts - 1) *(GLOBAL i64 *)c->count = combine(carry, blocks);
#endif
}
