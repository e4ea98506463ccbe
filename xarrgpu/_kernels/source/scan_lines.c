/* Scan many lines at once. Where a line has several parts, stage 0 totals each, and stage 1
   scans it from the totals before it. No group waits for another. */

/* The running total is kept at three scales, `recent`, `earlier` and `carry`. Each is folded into
   the next after this many additions, so that rounding errors grow slowly. */
#define RUN 32

#if GROUP_SIZE > 1
#define WINDOW_PARAMETER , SHARED_POINTER Item *window
#define WINDOW , window
#else
#define WINDOW_PARAMETER
#define WINDOW
#endif

/* Turn each thread's items into the combination of those of the threads ahead of it in its team,
   and put that of the whole team in `all`. Every thread must call it. */
INLINE void scan_team(const Context *c, int rank, Item *items, Item *all WINDOW_PARAMETER) {
#if GROUP_SIZE > 1
#define SLOT(side, distance) window[((side) * LINES + line) * GROUP_SIZE + THREAD - (distance) * (1 << ACROSS)]
    int side = 0;
    EACH_LINE SLOT(0, 0) = items[line];
    BARRIER();
    for (int distance = 1; distance < DEPTH; distance *= 2) {
        if (rank >= distance) EACH_LINE items[line] = combine(SLOT(side, distance), items[line]);
        side ^= 1;
        EACH_LINE SLOT(side, 0) = items[line];
        BARRIER();
    }
    EACH_LINE {
        all[line] = SLOT(side, rank - (DEPTH - 1));
        items[line] = NEUTRAL;
        if (rank) items[line] = SLOT(side, 1);
    }
    BARRIER();
#else
    EACH_LINE {
        all[line] = items[line];
        items[line] = NEUTRAL;
    }
#endif
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
#if GROUP_SIZE > 1
    SHARED Item window[2 * LINES * GROUP_SIZE];
#endif
    GLOBAL Item *totals = (GLOBAL Item *)c->scratch;
    const bool stores = c->arguments.stage == 1;
    EACH_TEAM {
        const Share s = share_of(c, team);
        Item carry[LINES], earlier[LINES], recent[LINES], own[LINES], all[LINES];
        EACH_LINE own[line] = earlier[line] = recent[line] = NEUTRAL;
        if (stores) ROLLED for (index_t part = s.rank; part < s.part; part += DEPTH)
            EACH_LINE if (line < s.lines) own[line] = combine(own[line], totals[PART_TOTAL(s, part, line)]);
        scan_team(c, s.rank, own, carry WINDOW);

        const index_t rounds = (index_t)c->arguments.span / PACKS;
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
            Item running[PACKS][WIDTH];
            EACH_LINE own[line] = NEUTRAL;
            EACH_PACK EACH_LANE {
                const Item item = ITEM(evaluate(c, &in[k], lane));
                if (lane < in[k].count) own[LINE_OF(lane)] = combine(own[LINE_OF(lane)], item);
                running[k][lane] = own[LINE_OF(lane)];
            }
            scan_team(c, s.rank, own, all WINDOW);

            if (stores) {
                Outputs out[PACKS];
                EACH_LINE own[line] = combine(earlier[line], combine(recent[line], own[line]));
                EACH_PACK EACH_LANE {
                    Results results;
                    results.value0 = combine(carry[LINE_OF(lane)], combine(own[LINE_OF(lane)], running[k][lane]));
                    put(&out[k], lane, results);
                }
                if (whole) {
                    EACH_PACK store(c, POSITION(s, place + k * STEP), true, &out[k]);
                } else {
                    EACH_PACK store_lanes(c, PLACE, false, COUNT, &out[k]);
                }
            }
            EACH_LINE recent[line] = combine(recent[line], all[line]);
#define FOLD(every, into, from)                       \
    if ((round + 1) % (every) == 0) EACH_LINE {       \
        into[line] = combine(into[line], from[line]); \
        from[line] = NEUTRAL;                         \
    }
            FOLD(RUN, earlier, recent)
            FOLD(RUN * RUN, carry, earlier)
        }
        if (!stores && s.rank == 0) EACH_LINE if (line < s.lines)
            totals[PART_TOTAL(s, s.part, line)] = combine(carry[line], combine(earlier[line], recent[line]));
    }
}
