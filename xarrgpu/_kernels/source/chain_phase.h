/* One phase of a chain. It FOLDS in the very order of `reduce_lines.c`, or if IN_ORDER, in that of
   `reduce_short.c`. If it STREAMS an input from memory, a run's loads are in flight together.
   Otherwise they come from the cache, and would only take registers. */
INLINE void phase(const Context *c, Share s, Line *lines, Values *held, SHARED_POINTER Passed *passed) {
    Inputs of_lines;
    load_uniform(c, s.base, false, s.lines, &of_lines);
    EACH_LINE prepare(c, &of_lines, line, &lines[line]);
#if FOLDS
    Item lanes[WIDTH];
    EACH_LANE lanes[lane] = start();
#endif
    EACH_RUN(place) {
        Inputs in[PACKS];
        Outputs out[PACKS];
#if STREAMS
        load_run(c, s, place, in);
#endif
        EACH_PACK {
#if !STREAMS
            load_pack(c, s, PLACE_OF_PACK(place), &in[k]);
#endif
            EACH_LANE {
                const Line *line = &lines[LINE_OF(lane)];
                Values *values = &held[k * WIDTH + lane];
                advance(c, &in[k], lane, line, values);
#if FOLDS
                const Item item = lift(line, values, (i64)PLACE_OF_PACK(place) + (COLUMNS ? 0 : lane));
                if (IS_FOLDED(in[k])) lanes[IN_ORDER ? 0 : lane] = combine(lanes[IN_ORDER ? 0 : lane], item);
#else
                put_values(&out[k], lane, line, values);
#endif
            }
#if !FOLDS && !STAGED
            if (has_whole_packs(c, s) && in[k].count) store_values(c, in[k].position, true, WIDTH, &out[k]);
            else store_values(c, in[k].position, false, in[k].count, &out[k]);
#endif
        }
#if !FOLDS && STAGED
        store_staged(c, out, passed);
#endif
    }
#if FOLDS
    if (!COLUMNS && !IN_ORDER) EACH_LANE if (lane) lanes[0] = combine(lanes[0], lanes[lane]);
#if GROUP_SIZE > 1 && !IN_ORDER
    fold_team(c, s, lanes, (SHARED_POINTER Item *)passed);
    tell_team(c, s, lanes, (SHARED_POINTER Item *)passed);
#endif
    EACH_LINE settle(lanes[line], &lines[line]);
#endif
}
