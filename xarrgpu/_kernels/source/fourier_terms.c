/* The terms of a real signal, from the transform of its paired samples. Two opposite elements give
   two opposite terms, so a line is one position in the first half. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    for (int turn = 0; turn < TURNS; ++turn) {
        const Line line = locate(c, ((count_t)GROUP * TURNS + turn) * GROUP_SIZE + THREAD);
        if (!line.is_stored) return;
        const index_t position = line.first_source, opposite = (ARGUMENT(samples) >> 1) - position;
        const Complex own = element(c, line, position);
        const Complex other = element(c, line, position ? opposite : 0);
        store(c, line, 0, untangle(c, own, other, position));
        store(c, line, opposite - position, untangle(c, other, own, opposite));
    }
}
