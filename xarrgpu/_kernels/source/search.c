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

INLINE bool comes_before(const Context *c, i64 place, Value value) {
    const Value element = c->table[place];
    return c->arguments.after_equals ? !is_less(value, element) : is_less(element, value);
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const i64 first = (GROUP * GROUP_SIZE + THREAD) * c->arguments.span;
    const i64 end = min(first + c->arguments.span, c->arguments.size);
    for (i64 i = first; i < end; ++i) {
        const Value value = c->values[i];
        /* Every search takes the same steps, so the threads stay together. */
        i64 low = 0;
        for (i64 left = c->arguments.length; left > 1; left -= left >> 1)
            low += comes_before(c, low + (left >> 1), value) ? left >> 1 : 0;
        c->places[i] = low + comes_before(c, low, value);
    }
}
