/* What the threads of a group do together. Nothing here needs warps or subgroups. */

/* One spare item after each segment keeps the raking threads on different memory banks. */
#define SEGMENT 16
#define SEGMENTS (GROUP_SIZE / SEGMENT)
#define RAKE_ITEMS (SEGMENTS * (SEGMENT + 1))

/* Scan the threads' values within each segment. Every thread must call it. `rake` can be used
   again only after another barrier. */
INLINE void rake_group(const Context *c, Item value, SHARED_POINTER Item *rake) {
    rake[THREAD + THREAD / SEGMENT] = value;
    BARRIER();
    if (THREAD < SEGMENTS) {
        SHARED_POINTER Item *own = rake + THREAD * (SEGMENT + 1);
        Item items[SEGMENT];
        UNROLLED for (int j = 0; j < SEGMENT; ++j) items[j] = own[j];
        Item running = items[0];
        UNROLLED for (int j = 1; j < SEGMENT; ++j) own[j] = running = combine(running, items[j]);
    }
    BARRIER();
}

/* After that, return the combination of the values of the first threads, at least one. */
INLINE Item total_of_first(const Context *c, SHARED_POINTER Item *rake, int threads) {
    const int segment = (u32)(threads - 1) / SEGMENT;
    Item all = rake[SEGMENT - 1], before = all;
    UNROLLED for (int s = 1; s < SEGMENTS; ++s) {
        if (s == segment) before = all;
        all = combine(all, rake[s * (SEGMENT + 1) + SEGMENT - 1]);
    }
    const Item last = rake[threads - 1 + segment];
    return segment ? combine(before, last) : last;
}

/* A tile is PACKS rows of GROUP_SIZE packs, so that a row is one coalesced access. */
#define TILE (PACKS * GROUP_SIZE * WIDTH)
#define PACK_POSITION(start, k) ((start) + ((k) * GROUP_SIZE + THREAD) * WIDTH)

/* Whether this thread's position at `k` and `lane` of the tile lies before the end. */
#define IS_INSIDE(start) (k * GROUP_SIZE * WIDTH + lane < (index_t)c->arguments.size - PACK_POSITION(start, 0))

INLINE bool is_whole_tile(const Context *c, index_t start) {
    return start + TILE <= (index_t)c->arguments.size && is_aligned(c);
}

/* The branch is outside the loop, so that all of a thread's loads are in flight together. */
INLINE void load_tile(const Context *c, index_t start, Inputs *in) {
    if (is_whole_tile(c, start)) {
        EACH_PACK load(c, PACK_POSITION(start, k), true, &in[k]);
    } else {
        EACH_PACK load(c, PACK_POSITION(start, k), false, &in[k]);
    }
}

/* Ask for a tile's dense inputs to be brought into the cache. */
INLINE void prefetch_tile(const Context *c, i64 start) {
#define CACHE_LINE 128
#define PREFETCH_INPUT(input)                                                             \
    UNROLLED for (int at = 0; at < TILE * (int)sizeof(*input); at += GROUP_SIZE * CACHE_LINE) \
        if (at + THREAD * CACHE_LINE < TILE * (int)sizeof(*input))                            \
            PREFETCH((GLOBAL char *)(input + start) + at + THREAD * CACHE_LINE);
    if (start + TILE <= c->arguments.size) { EACH_DENSE_INPUT(PREFETCH_INPUT) }
}
