/* Tell for each of `count` values whether the hash table has its key, or with `invert`, lacks it. */
INLINE bool has(const Context *c, Key key) {
    for (u64 slot = first_slot(c, key);; slot = NEXT_SLOT(slot)) {
        const u32 held = c->table[slot];
        if (held == 0) return false;
        if (same(c->keys[POSITION_OF(held)], key)) return true;
    }
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    Key keys[ITEMS];
    EACH_ITEM keys[k] = key_of(c->values[min(INDEX, c->arguments.count - 1)]);
    EACH_ITEM {
        const bool is_found = has(c, keys[k]);
        if (INDEX < c->arguments.count) c->found[INDEX] = is_found != (c->arguments.invert != 0);
    }
}
