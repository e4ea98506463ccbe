/* Scan many lines at once, in order. Where a line has several parts, stage 0 totals each, and
   stage 1 scans it from the totals before it. No group waits for another.

   With REDUCES, only the last item of each line is kept, by the team of its first part. */

/* The running total is kept at three scales, `recent`, `earlier` and `carry`. Each is folded into
   the next after this many additions, so that rounding errors grow slowly. */
#define RUN 32

#if GROUP_SIZE > 1
#define WINDOW_PARAMETER , SHARED_POINTER Partial *window
#define WINDOW , window
#else
#define WINDOW_PARAMETER
#define WINDOW
#endif

/* Turn each thread's items into the combination of those of the threads ahead of it in its team,
   and put that of the whole team in `all`. Every thread must call it. */
INLINE void scan_team(const Context *c, int rank, Partial *items, Partial *all WINDOW_PARAMETER) {
#if GROUP_SIZE > 1
#define SLOT(side, distance) window[((side) * LINES + line) * GROUP_SIZE + THREAD - (distance) * (1 << ACROSS)]
    int side = 0;
    EACH_LINE SLOT(0, 0) = items[line];
    BARRIER();
    for (int distance = 1; distance < DEPTH; distance *= 2) {
        if (rank >= distance) EACH_LINE items[line] = join(SLOT(side, distance), items[line]);
        side ^= 1;
        EACH_LINE SLOT(side, 0) = items[line];
        BARRIER();
    }
    EACH_LINE {
        all[line] = SLOT(side, rank - (DEPTH - 1));
        items[line] = NOTHING;
        if (rank) items[line] = SLOT(side, 1);
    }
    BARRIER();
#else
    EACH_LINE {
        all[line] = items[line];
        items[line] = NOTHING;
    }
#endif
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
#if GROUP_SIZE > 1
    SHARED Partial window[2 * LINES * GROUP_SIZE];
#endif
    GLOBAL Item *totals = (GLOBAL Item *)c->scratch;
    const bool is_last_stage = c->arguments.stage == 1;
    const bool only_joins_parts = REDUCES && is_last_stage && c->arguments.parts > 1;
    EACH_TEAM {
        const Share s = share_of(c, team);
        Partial carry[LINES], earlier[LINES], recent[LINES], own[LINES], all[LINES];
        EACH_LINE own[line] = earlier[line] = recent[line] = NOTHING;
        const index_t parts = only_joins_parts ? (s.part ? 0 : (index_t)c->arguments.parts) : is_last_stage ? s.part : 0;
        const index_t each = (parts + DEPTH - 1) >> c->arguments.along;
        ROLLED for (index_t part = s.rank * each; part < min((s.rank + 1) * each, parts); ++part)
            EACH_LINE if (line < s.lines) own[line] = join(own[line], SOME(totals[PART_TOTAL(s, part, line)]));
        scan_team(c, s.rank, own, carry WINDOW);
        if (is_last_stage) EACH_LINE carry[line] = join(SOME(START), carry[line]);

        const index_t rounds = only_joins_parts ? 0 : (index_t)c->arguments.span / PACKS;
        ROLLED for (index_t round = 0; round < rounds; ++round) {
            const index_t place = s.first + (round * DEPTH + s.rank) * (PACKS * STEP);
#define COUNT lanes_in(s, place + k * STEP)
#define PLACE (COUNT ? POSITION(s, place + k * STEP) : 0)
            const bool whole = s.aligned && place + PACKS * STEP <= s.end;
            Inputs in[PACKS];
            if (whole) {
                EACH_PACK load(c, POSITION(s, place + k * STEP), true, &in[k]);
            } else {
                EACH_PACK load_lanes(c, PLACE, false, COUNT, &in[k]);
            }
            Results results[PACKS][WIDTH];
            Partial running[PACKS][WIDTH];
            EACH_LINE own[line] = NOTHING;
            EACH_PACK EACH_LANE {
                results[k][lane] = evaluate(c, &in[k], lane);
                if (lane < in[k].count) own[LINE_OF(lane)] = join(own[LINE_OF(lane)], SOME(ITEM(results[k][lane])));
                running[k][lane] = own[LINE_OF(lane)];
            }
            scan_team(c, s.rank, own, all WINDOW);

#if !REDUCES
            if (is_last_stage) {
                Outputs out[PACKS];
                Item previous[LINES];
                EACH_LINE {
                    own[line] = join(earlier[line], join(recent[line], own[line]));
                    previous[line] = ITEM_OF(join(carry[line], own[line]));
                }
                EACH_PACK EACH_LANE {
                    const Item item = ITEM_OF(join(carry[LINE_OF(lane)], join(own[LINE_OF(lane)], running[k][lane])));
                    finish(c, &out[k], lane, results[k][lane], item, previous[LINE_OF(lane)]);
                    previous[LINE_OF(lane)] = item;
                }
                if (whole) {
                    EACH_PACK store(c, POSITION(s, place + k * STEP), true, &out[k]);
                } else {
                    EACH_PACK store_lanes(c, PLACE, false, COUNT, &out[k]);
                }
            }
#endif
            EACH_LINE recent[line] = join(recent[line], all[line]);
#define FOLD(every, into, from)                    \
    if ((round + 1) % (every) == 0) EACH_LINE {    \
        into[line] = join(into[line], from[line]); \
        from[line] = NOTHING;                      \
    }
            FOLD(RUN, earlier, recent)
            FOLD(RUN * RUN, carry, earlier)
        }
        if (s.rank == 0) EACH_LINE if (line < s.lines) {
            const Item total = ITEM_OF(join(carry[line], join(earlier[line], recent[line])));
            if (!is_last_stage) totals[PART_TOTAL(s, s.part, line)] = total;
#if REDUCES
            else if (s.part == 0) keep(c, s.outer * s.pitch + s.column + line, total);
#endif
        }
    }
}
