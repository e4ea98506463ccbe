/* On a CPU device each work-item takes `span` consecutive packs: striding would waste its cache. */
#define OPEN_CHUNK                                                                         \
    const index_t first = (index_t)(GROUP * c->arguments.span * WIDTH);                    \
    const index_t end = (index_t)min((i64)first + c->arguments.span * WIDTH, c->arguments.size); \
    const index_t whole_end = is_aligned(c) ? end - (end - first) % WIDTH : first

INLINE void load_at(const Context *c, index_t position, index_t whole_end, Inputs *in) {
    if (position < whole_end) load(c, position, true, in);
    else load(c, position, false, in);
}

INLINE void store_at(const Context *c, index_t position, index_t whole_end, const Outputs *out) {
    if (position < whole_end) store(c, position, true, out);
    else store(c, position, false, out);
}
