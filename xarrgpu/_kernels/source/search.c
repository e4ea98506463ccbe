/* For each value, count the elements of a sorted table that come before it, in NumPy's order.
   A thread takes `span` consecutive values. Even in an unsorted table no read is out of bounds. */

#if IS_COMPLEX
INLINE int nan_class(Value z) { return 2 * (z.re != z.re) + (z.im != z.im); }

INLINE bool is_less(Value a, Value b) {
    if (nan_class(a) != nan_class(b)) return nan_class(a) < nan_class(b);
    return a.re < b.re || (!(a.re > b.re) && a.im < b.im);
}
#else
INLINE bool is_less(Value a, Value b) { return a < b || (b != b && a == a); }
#endif

INLINE bool comes_before(Value element, Value value) {
    return AFTER_EQUALS ? !is_less(value, element) : is_less(element, value);
}

#if !NODES

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const i64 first = (GROUP * GROUP_SIZE + THREAD) * c->arguments.span;
    const i64 end = min(first + c->arguments.span, c->arguments.size);
    for (i64 i = first; i < end; ++i) {
        const Value value = c->values[i];
        /* Every search takes the same steps, so the threads stay together. */
        i64 low = 0;
        for (i64 left = c->arguments.length; left > 1; left -= left >> 1)
            low += comes_before(c->table[low + (left >> 1)], value) ? left >> 1 : 0;
        c->places[i] = low + comes_before(c->table[low], value);
    }
}

#else

/* The same steps, for many values: a group takes `span` of them. It first copies the elements that
   the early steps compare to local memory, as a tree by levels, where they fall on different banks. */
#define ITEMS 4
#define EACH_ITEM UNROLLED for (int k = 0; k < ITEMS; ++k)

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED Value tree[NODES];
    const u32 length = (u32)c->arguments.length;
    ROLLED for (u32 width = 1, last = length; width < NODES && last > 1; width *= 2, last -= last >> 1) {
        ROLLED for (u32 path = THREAD; path < width; path += GROUP_SIZE) {
            u32 low = 0, left = length;
            ROLLED for (u32 bit = width / 2; bit; bit /= 2, left -= left >> 1) low += path & bit ? left >> 1 : 0;
            tree[width + path] = c->table[low + (left >> 1)];
        }
    }
    BARRIER();

    const i64 start = GROUP * c->arguments.span;
    const int size = (int)min(c->arguments.span, c->arguments.size - start);
    ROLLED for (int first = THREAD; first < size; first += ITEMS * GROUP_SIZE) {
        Value values[ITEMS];
        u32 nodes[ITEMS], lows[ITEMS], left = length;
        EACH_ITEM {
            values[k] = (c->values + start)[min(first + k * GROUP_SIZE, size - 1)];
            nodes[k] = 1;
            lows[k] = 0;
        }
        ROLLED for (u32 width = 1; width < NODES && left > 1; width *= 2, left -= left >> 1) {
            EACH_ITEM {
                const bool is_later = comes_before(tree[nodes[k]], values[k]);
                nodes[k] = 2 * nodes[k] + is_later;
                lows[k] += is_later ? left >> 1 : 0;
            }
        }
        ROLLED for (; left > 1; left -= left >> 1)
            EACH_ITEM lows[k] += comes_before(c->table[lows[k] + (left >> 1)], values[k]) ? left >> 1 : 0;
        EACH_ITEM lows[k] += comes_before(c->table[lows[k]], values[k]);
        EACH_ITEM if (first + k * GROUP_SIZE < size) (c->places + start)[first + k * GROUP_SIZE] = lows[k];
    }
}

#endif
