/* Enter the candidates in a zeroed table, which keeps the highest rank for each key. With MARKS,
   clear the flag in `chosen` of every other: whoever meets a rival marks the loser of the two.

   High ranks go first, so a loser mostly finds its slot taken, and needs no atomic operation.
   Unless IS_HASHED, a key is the number of its slot. */

/* Return the rank that the key's slot had, or zero if it had none. */
INLINE u32 enter(const Context *c, Key key, u32 rank) {
#if IS_HASHED
    u64 slot = first_slot(c, key);
#else
    const u64 slot = key & ((1u << c->arguments.bits) - 1);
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
    Key keys[ITEMS];
    EACH_ITEM keys[k] = c->keys[POSITION_OF(max(c->arguments.size - INDEX, (i64)1))];
    EACH_ITEM {
        const i64 rank = c->arguments.size - INDEX;
        /* A NaN equals nothing, so each would take a slot further along. */
        if (rank <= 0 || !same(keys[k], keys[k])) continue;
#if MARKS
        if (!c->candidates[POSITION_OF(rank) * c->arguments.candidate_stride]) continue;
        const u32 rival = enter(c, keys[k], (u32)rank);
        if (rival) c->chosen[POSITION_OF(min(rival, (u32)rank))] = 0;
#else
        enter(c, keys[k], (u32)rank);
#endif
    }
}
