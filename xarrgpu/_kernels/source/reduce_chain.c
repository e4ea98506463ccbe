/* Run a chain's phases on whole lines, and then store the results that a line has one of. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED Passed passed;
    EACH_TEAM {
        const Share s = share_of(c, team);
        Line lines[LINES];
        Values held[PACKS * WIDTH];
#define RUN_PHASE(phase) phase(c, s, lines, held, &passed);
        EACH_PHASE(RUN_PHASE)
#if STORES_LINES
#if GROUP_SIZE > 1 && !IN_ORDER
        /* They may overwrite what the team's other threads have read. */
        BARRIER();
#endif
        if (s.rank == 0) EACH_LINE if (line < s.lines) store_line(c, s.base + line, &lines[line]);
#endif
    }
}
