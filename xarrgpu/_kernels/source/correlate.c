/* result[k] is the sum of taps[j] * signal[k + j - before], over the samples that exist. A group
   takes a tile of results over one span of the taps, and a thread takes RUN adjacent results. */
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); ++i)
#define TILE (GROUP_SIZE * RUN)

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }

INLINE VALUE sample(const GLOBAL VALUE *origin, int i, int low, int high, i64 step) {
    VALUE found = NOTHING;
    if (low <= i && i < high) found = origin[i * step];
    return found;
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED VALUE samples[TILE + DEPTH];
    SHARED VALUE taps[DEPTH] __attribute__((aligned(16)));
    const i64 length = c->arguments.length, count = c->arguments.count;
    const i64 sample_step = c->arguments.sample_step, tap_step = c->arguments.tap_step;
    const i64 tiles = (count + TILE - 1) / TILE, part = GROUP / tiles, first = GROUP % tiles * TILE;
    const int width = least(count - first, TILE);
    /* Where the tile's first result meets the first tap. */
    const i64 origin = first - c->arguments.before;
    const i64 start = most(part * c->arguments.span, 1 - width - origin);
    i64 end = least(least((part + 1) * c->arguments.span, c->arguments.taps), length - origin);

#if IS_REPAIR
    /* A tile without a doubtful result is left as it is. */
    SHARED u32 doubts;
    if (THREAD == 0) doubts = 0;
    BARRIER();
    u32 is_doubtful = 0;
    EACH(i, RUN) if (i * GROUP_SIZE + THREAD < width)
        is_doubtful |= c->doubtful[first + i * GROUP_SIZE + THREAD];
    if (is_doubtful) SHARED_INCREMENT(&doubts);
    BARRIER();
    const int stored = doubts ? width : 0;
    if (!stored) end = start;
#else
    const int stored = width;
#endif

    const VALUE nothing = NOTHING;
    SHARED_POINTER VALUE *own = samples + THREAD * RUN;
    VALUE totals[RUN];
    EACH(i, RUN) totals[i] = nothing;
    for (i64 j = start; j < end; j += DEPTH) {
        const int depth = least(end - j, DEPTH);
        const int low = most(-origin - j, 0), high = least(length - origin - j, TILE + DEPTH);
        const GLOBAL VALUE *base = c->signal + (origin + j) * sample_step;
        VALUE fetched[RUN];
        EACH(i, RUN) fetched[i] = sample(base, i * GROUP_SIZE + THREAD, low, high, sample_step);
        EACH(i, RUN) samples[i * GROUP_SIZE + THREAD] = fetched[i];
        for (int i = THREAD; i < depth; i += GROUP_SIZE) {
            samples[TILE + i] = sample(base, TILE + i, low, high, sample_step);
            taps[i] = c->taps[(j + i) * tap_step];
        }
        BARRIER();

        /* Each depth of taps has sums of its own, which keeps the rounding error small. */
        VALUE sums[RUN];
        EACH(i, RUN) sums[i] = nothing;
        int k = 0;
#if STEP
        /* A window slides through registers, so that each sample is read once. */
        VALUE window[RUN + STEP - 1];
        EACH(i, RUN - 1) window[i] = own[i];
        ROLLED for (; k + STEP <= depth; k += STEP) {
            EACH(s, STEP) window[RUN - 1 + s] = own[k + RUN - 1 + s];
            EACH(s, STEP) {
                const VALUE tap = taps[k + s];
                EACH(i, RUN) sums[i] = MULTIPLY_ADD(tap, window[i + s], sums[i]);
            }
            EACH(i, RUN - 1) window[i] = window[i + STEP];
        }
#endif
        ROLLED for (; k < depth; ++k) {
            const VALUE tap = taps[k];
            EACH(i, RUN) sums[i] = MULTIPLY_ADD(tap, own[k + i], sums[i]);
        }
        EACH(i, RUN) totals[i] = ADD(totals[i], sums[i]);
        BARRIER();
    }

    EACH(i, RUN) own[i] = totals[i];
    BARRIER();
    for (int i = THREAD; i < stored; i += GROUP_SIZE) {
        VALUE total = samples[i];
        if (IS_NAN(total) && (origin + i + start < 0 || origin + i + end > length)) {
            /* An infinite tap may have met the zeros beyond the signal, which must add nothing. */
            total = nothing;
            for (i64 j = most(start, -origin - i); j < least(end, length - origin - i); ++j) {
                const VALUE tap = c->taps[j * tap_step], met = c->signal[(origin + i + j) * sample_step];
                total = MULTIPLY_ADD(tap, met, total);
            }
        }
        c->result[part * count + first + i] = total;
    }
}
