/* Fold each part of each line. While a line has several parts, their items go to scratch memory
   at `target`, and a further launch takes them from `source` as shorter lines. The order of
   combination depends on the shape alone, so every run gives the same bits. */
INLINE void fold_pack(const Context *c, index_t place, bool whole, const Inputs *in, Item *lanes) {
    Outputs out;
    EACH_LANE if (whole || lane < in->count) {
        const Results results = evaluate(c, in, lane);
        lanes[lane] = combine(lanes[lane], lift(results, (i64)place + (COLUMNS ? 0 : lane)));
#if STORES_VALUES
        put_values(&out, lane, results);
#endif
    }
#if STORES_VALUES
    store_values(c, in->position, whole, in->count, &out);
#endif
}

INLINE void fold_elements(const Context *c, Share s, Item *lanes) {
    const index_t stride = DEPTH * STEP;
    index_t place = s.first + s.rank * STEP;
    /* All of these loads are in flight together. */
    if (s.aligned) for (; place + (PACKS - 1) * stride + STEP <= s.end; place += PACKS * stride) {
        Inputs in[PACKS];
        EACH_PACK load(c, POSITION(s, place + k * stride), true, &in[k]);
        EACH_PACK fold_pack(c, place + k * stride, true, &in[k], lanes);
    }
    ROLLED for (; place < s.end; place += stride) {
        const int count = lanes_in(s, place);
        Inputs in;
        if (s.aligned && count == WIDTH) load(c, POSITION(s, place), true, &in);
        else load_lanes(c, POSITION(s, place), false, count, &in);
        fold_pack(c, place, false, &in, lanes);
    }
}

INLINE void fold_items(const Context *c, Share s, Item *lanes) {
    const GLOBAL Item *items = (const GLOBAL Item *)c->scratch + c->arguments.source;
    ROLLED for (index_t place = s.first + s.rank * STEP; place < s.end; place += DEPTH * STEP)
        EACH_LANE if (lane < lanes_in(s, place)) lanes[lane] = combine(lanes[lane], items[POSITION(s, place) + lane]);
}

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
#if GROUP_SIZE > 1
    SHARED Item passed[LINES * GROUP_SIZE];
#endif
    EACH_TEAM {
        const Share s = share_of(c, team);
        Item lanes[WIDTH];
        EACH_LANE lanes[lane] = start();
        if (c->arguments.source < 0) fold_elements(c, s, lanes);
        else fold_items(c, s, lanes);
        if (!COLUMNS) EACH_LANE if (lane) lanes[0] = combine(lanes[0], lanes[lane]);
#if GROUP_SIZE > 1
        fold_team(c, s, lanes, passed);
#endif
        if (s.rank == 0) EACH_LINE if (line < s.lines) {
            const index_t place = PART_TOTAL(s, s.part, line);
            if (c->arguments.parts == 1)
                KEEP(place, s.outer * (index_t)c->arguments.whole_length * s.pitch + s.column + line, lanes[line]);
            else ((GLOBAL Item *)c->scratch)[c->arguments.target + place] = lanes[line];
        }
    }
}
