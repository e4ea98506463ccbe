/* Enter the candidates in a zeroed table, which keeps the highest rank for each key. With MARKS,
   clear the flag in `chosen` of every other: whoever meets a rival marks the loser of the two.

   High ranks go first, so a loser mostly finds its slot taken, and needs no atomic operation.
   Unless IS_HASHED, a key is the number of its slot. Each sweep over the keys then takes one
   range of the table, which the cache can hold. */

/* Return the rank that the key's slot had, or zero if it had none. */
INLINE u32 enter(const Context *c, Key key, u32 rank) {
#if IS_HASHED
    u64 slot = first_slot(c, key);
#else
    const u64 slot = min(key, (Key)c->arguments.last_slot);
#endif
    for (;;) {
        u32 held = ((volatile GLOBAL u32 *)c->table)[slot];
#if IS_HASHED
        if (held == 0) held = SWAP_IF_32(c->table + slot, 0u, rank);
        if (held == 0) return 0;
        if (!same(c->keys[POSITION_OF(held)], key)) {
            slot = NEXT_SLOT(slot);
            continue;
        }
#endif
        return MARKS && held < rank ? ATOMIC_MAX(c->table + slot, rank) : held;
    }
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const u32 sweep = (u32)GROUP / (u32)c->arguments.tiles;
    const i64 tile = (u32)GROUP % (u32)c->arguments.tiles;
    Key keys[ITEMS];
    EACH_ITEM keys[k] = c->keys[POSITION_OF(max(c->arguments.size - INDEX_IN(tile), (i64)1))];
    EACH_ITEM {
        const i64 rank = c->arguments.size - INDEX_IN(tile);
#if IS_HASHED
        /* A NaN equals nothing, so each would take a slot further along. */
        const bool is_due = same(keys[k], keys[k]);
#else
        const bool is_due = (u64)keys[k] >> c->arguments.sweep_bits == sweep;
#endif
        if (rank <= 0 || !is_due) continue;
#if MARKS
        if (!c->candidates[POSITION_OF(rank) * c->arguments.candidate_stride]) continue;
        const u32 rival = enter(c, keys[k], (u32)rank);
        if (rival) c->chosen[POSITION_OF(min(rival, (u32)rank))] = 0;
#else
        enter(c, keys[k], (u32)rank);
#endif
    }
}
