/* Bluestein's chirp, exp(pi i n * n / length), for `n` of both signs around a circle of `count`. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    const i64 length = c->arguments.length, count = c->arguments.count;
    for (int turn = 0; turn < TURNS; ++turn) {
        const i64 at = (GROUP * TURNS + turn) * GROUP_SIZE + THREAD;
        if (at >= count) return;
        const u64 n = 2 * at < count ? at : count - at, points = 2 * length;
        /* In two steps, since the square may pass 64 bits. */
        const u64 p = (((n >> 16) * n % points << 16) + (n & 0xffff) * n) % points;
        const Complex w = conjugate(root(p, points, unpack(c->arguments.step)));
        ((GLOBAL Complex *)c->chirp)[at] = n < length ? w : complex_of(0, 0);
    }
}
