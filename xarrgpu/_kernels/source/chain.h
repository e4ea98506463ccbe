/* A chain goes over its lines in phases: one for each wave of folds, and one that stores. A thread
   has the same places in each, and takes them PACKS packs at a time. If that is all of them, the
   lines are RESIDENT and their values stay in registers. Otherwise each phase computes them again. */
#define PLACE_OF_PACK(place) ((place) + k * DEPTH * STEP)

#if RESIDENT
#define EACH_RUN(place) const index_t place = s.rank * STEP;
#else
#define EACH_RUN(place) ROLLED for (index_t place = s.rank * STEP; place < s.end; place += PACKS * DEPTH * STEP)
#endif

INLINE bool has_whole_packs(const Context *c, Share s) {
    return s.aligned && (COLUMNS || (index_t)c->arguments.length % WIDTH == 0);
}

INLINE void load_pack(const Context *c, Share s, index_t place, Inputs *in) {
    if (has_whole_packs(c, s) && place < s.end) load(c, POSITION(s, place), true, in);
    else load_lanes(c, POSITION(s, place < s.end ? place : 0), false, lanes_in(s, place), in);
}

/* A pack past the end repeats the first, so that no branch comes between the loads. */
INLINE void load_run(const Context *c, Share s, index_t place, Inputs *in) {
#define LOADED_POSITION POSITION(s, PLACE_OF_PACK(place) < s.end ? PLACE_OF_PACK(place) : place)
    if (has_whole_packs(c, s) && place < s.end) {
        EACH_PACK load(c, LOADED_POSITION, true, &in[k]);
        EACH_PACK in[k].count = PLACE_OF_PACK(place) < s.end ? WIDTH : 0;
    } else {
        EACH_PACK load_lanes(c, LOADED_POSITION, false, lanes_in(s, PLACE_OF_PACK(place)), &in[k]);
    }
}

/* Only a resident line's last pack may reach past its end. Knowing that, the compiler works out
   whatever a fold does with its count. A team or a column past the end is never stored. */
#define IS_FOLDED(in) ((RESIDENT && k < PACKS - 1) || lane < (in).count)

#if STAGED
/* Each thread has a whole short row, so the group stores better once its packs are dealt out again.
   They pass through local memory, one output after another. */
INLINE void store_staged(const Context *c, Outputs *out, SHARED_POINTER Passed *passed) {
#define DEAL_OUT(Pack, operand)                                                              \
    EACH_PACK ((SHARED_POINTER Pack *)passed)[THREAD * PACKS + k] = out[k].operand;         \
    BARRIER();                                                                               \
    EACH_PACK out[k].operand = ((SHARED_POINTER Pack *)passed)[k * GROUP_SIZE + THREAD];    \
    BARRIER();
    EACH_STORED(DEAL_OUT)
    EACH_PACK {
        const index_t position = (((index_t)GROUP * PACKS + k) * GROUP_SIZE + THREAD) * WIDTH;
        const int count = lanes_at(c, position);
        if (count && is_aligned(c)) store_values(c, position, true, WIDTH, &out[k]);
        else store_values(c, position, false, count, &out[k]);
    }
}
#endif
