/* What the threads of a group do together. Nothing here needs warps or subgroups. */

/* One spare item after each segment keeps the raking threads on different memory banks. */
#define SEGMENT 16
#define SEGMENTS (GROUP_SIZE / SEGMENT)
#define RAKE_ITEMS (SEGMENTS * (SEGMENT + 1))

/* Return the combination of the earlier threads' values, and put that of all threads in `total`.
   Every thread must call it. `rake` can be used again only after another barrier. */
INLINE Item scan_group(Item value, SHARED_POINTER Item *rake, Item *total) {
    const int segment = THREAD / SEGMENT;
    rake[THREAD + segment] = value;
    BARRIER();
    if (THREAD < SEGMENTS) {
        SHARED_POINTER Item *own = rake + THREAD * (SEGMENT + 1);
        Item items[SEGMENT];
        UNROLLED for (int j = 0; j < SEGMENT; ++j) items[j] = own[j];
        Item running = NEUTRAL;
        UNROLLED for (int j = 0; j < SEGMENT; ++j) {
            own[j] = running;
            running = combine(running, items[j]);
        }
        own[SEGMENT] = running;
    }
    BARRIER();
    Item before = NEUTRAL, all = NEUTRAL;
    UNROLLED for (int s = 0; s < SEGMENTS; ++s) {
        if (s == segment) before = all;
        all = combine(all, rake[s * (SEGMENT + 1) + SEGMENT]);
    }
    *total = all;
    return combine(before, rake[THREAD + segment]);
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
