/* Among the candidates with equal keys, choose the last, or with `prefer_first` the first.

   `table` is an open hash table, zeroed and at most half full. A slot holds the best rank so far,
   from which its key is found. Stage 0 enters the candidates, and stage 1 looks them up. */
#define RANK_OF(position) (u32)(c->arguments.prefer_first ? c->arguments.size - (position) : (position) + 1)
#define POSITION_OF(rank) (c->arguments.prefer_first ? c->arguments.size - (rank) : (i64)(rank) - 1)
#define GOLDEN_RATIO 0x9e3779b97f4a7c15UL

INLINE bool visit(const Context *c, i64 position) {
    const i64 key = c->keys[position];
    const u32 rank = RANK_OF(position);
    const u64 last_slot = ((u64)1 << c->arguments.bits) - 1;
    for (u64 slot = (u64)key * GOLDEN_RATIO >> (64 - c->arguments.bits);; slot = (slot + 1) & last_slot) {
        u32 held = ((volatile GLOBAL u32 *)c->table)[slot];
        if (held == 0) held = SWAP_IF_32(c->table + slot, 0u, rank);
        if (held == 0) return true;
        if (c->keys[POSITION_OF(held)] == key) {
            if (held < rank) ATOMIC_MAX(c->table + slot, rank);
            return held == rank;
        }
    }
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    for (i64 k = 0; k < c->arguments.span; ++k) {
        const i64 position = (GROUP * c->arguments.span + k) * GROUP_SIZE + THREAD;
        if (position >= c->arguments.size) return;
        const bool is_best = c->candidates[position * c->arguments.candidate_stride] && visit(c, position);
        if (c->arguments.stage == 1) c->chosen[position] = is_best;
    }
}
