/* On a CPU device each work-item takes `span` consecutive packs: striding would waste its cache. */
#define OPEN_CHUNK                                                                         \
    const index_t first = (index_t)(GROUP * c->arguments.span * WIDTH);                    \
    const index_t end = (index_t)min((i64)first + c->arguments.span * WIDTH, c->arguments.size); \
    const index_t whole_end = is_aligned(c) ? end - (end - first) % WIDTH : first

/* Sums restart every BLOCK positions, so that rounding errors grow slowly. */
#define BLOCK (128 * WIDTH)
#define EACH_BLOCK for (index_t block = first; block < end; block += BLOCK)
#define EACH_POSITION_IN_BLOCK \
    for (index_t position = block; position < min(block + BLOCK, end); position += WIDTH)

INLINE void load_at(const Context *c, index_t position, index_t whole_end, Inputs *in) {
    if (position < whole_end) load(c, position, true, in);
    else load(c, position, false, in);
}

INLINE void store_at(const Context *c, index_t position, index_t whole_end, const Outputs *out) {
    if (position < whole_end) store(c, position, true, out);
    else store(c, position, false, out);
}

#ifdef NEUTRAL
INLINE Item chunk_total(const Context *c) {
    OPEN_CHUNK;
    Item total = NEUTRAL;
    EACH_BLOCK {
        Item lanes[WIDTH];
        EACH_LANE lanes[lane] = NEUTRAL;
        EACH_POSITION_IN_BLOCK {
            Inputs in;
            load_at(c, position, whole_end, &in);
            EACH_LANE if (lane < in.count) lanes[lane] = combine(lanes[lane], ITEM(evaluate(c, &in, lane)));
        }
        EACH_LANE if (lane) lanes[0] = combine(lanes[0], lanes[lane]);
        total = combine(total, lanes[0]);
    }
    return total;
}

INLINE Item total_of_chunks(const Context *c, index_t chunks) {
    Item total = NEUTRAL;
    for (index_t block = 0; block < chunks; block += 32) {
        Item part = NEUTRAL;
        for (index_t chunk = block; chunk < min(block + 32, chunks); ++chunk)
            part = combine(part, ((GLOBAL Item *)c->scratch)[chunk]);
        total = combine(total, part);
    }
    return total;
}
#endif
