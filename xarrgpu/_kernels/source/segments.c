/* Folds segments along the second axis of a contiguous array (outer, length, inner), a team of
   threads for each result. A team of one goes from first to last.

   With MAKES_BLOCKS, the segments are the whole blocks of BLOCK elements, whose items are stored.
   Those of level 1 are blocks of such items. Otherwise `starts` has the segments, by the rules of
   `reduceat`, and a long one takes what it can from those `levels`. So no team has much to do. */
#define BLOCK ((i64)1 << c->arguments.block_bits)

INLINE void take(Partial *total, Item item) {
    total->item = total->is_present ? combine(total->item, item) : item;
    total->is_present = 1;
}

/* The lines are those of all outer and inner positions. A thread takes every `team`th element. */
typedef struct { i64 outer, inner; int member, team; } Line;

#define DEFINE_FOLD(name, Source, LIFT)                                                            \
    INLINE void name(const Context *c, Partial *total, Line line, GLOBAL const Source *source,     \
                     i64 length, i64 start, i64 end) {                                             \
        const i64 step = line.team * c->arguments.inner;                                           \
        i64 left = end - start - line.member;                                                      \
        if (left <= 0) return;                                                                     \
        source += (line.outer * length + start + line.member) * c->arguments.inner + line.inner;   \
        take(total, LIFT(*source));                                                                \
        Item item = total->item;                                                                   \
        ROLLED for (left -= line.team; left > 3 * line.team; left -= 4 * line.team) {              \
            Source own[4];                                                                         \
            UNROLLED for (int k = 0; k < 4; ++k) own[k] = *(source += step);                       \
            UNROLLED for (int k = 0; k < 4; ++k) item = combine(item, LIFT(own[k]));               \
        }                                                                                          \
        ROLLED for (; left > 0; left -= line.team) item = combine(item, LIFT(*(source += step)));  \
        total->item = item;                                                                        \
    }
DEFINE_FOLD(fold_elements, Element, lift)
DEFINE_FOLD(fold_items, Item, )

INLINE void fold_level(const Context *c, Partial *total, Line line, int level, i64 start, i64 end) {
    const i64 length = c->arguments.length >> level * c->arguments.block_bits;
    if (level == 0) {
        fold_elements(c, total, line, c->elements, length, start, end);
    } else {
        fold_items(c, total, line, (GLOBAL const Item *)(level == 1 ? c->blocks0 : c->blocks1), length, start, end);
    }
}

INLINE void fold_segment(const Context *c, Partial *total, Line line, i64 segment) {
#if MAKES_BLOCKS
    fold_level(c, total, line, (int)c->arguments.levels, segment * BLOCK, (segment + 1) * BLOCK);
#else
    /* Indices out of range raise later, and until then must do no harm. */
    const u64 length = c->arguments.length;
    i64 start = min((u64)c->starts[segment], length - 1);
    i64 end = segment + 1 < c->arguments.segments ? min((u64)c->starts[segment + 1], length) : length;
    end = max(end, start + 1);
    ROLLED for (int level = 0; start < end; ++level) {
        const bool has_blocks = level < c->arguments.levels && end - start >= 2 * BLOCK;
        const i64 first = has_blocks ? (start + BLOCK - 1) & -BLOCK : end, last = has_blocks ? end & -BLOCK : end;
        ROLLED for (int side = 0; side <= has_blocks; ++side)
            fold_level(c, total, line, level, side ? last : start, side ? end : first);
        start = first >> c->arguments.block_bits;
        end = last >> c->arguments.block_bits;
    }
#endif
}

INLINE i64 quotient(i64 a, i64 b) { return b == 1 ? a : (a | b) >> 32 ? a / b : (u32)a / (u32)b; }

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    /* Neighbouring threads read neighbouring elements: along a line, or else across lines. */
    const int team_bits = (int)c->arguments.team_bits, teams = GROUP_SIZE >> team_bits;
    const bool is_across = c->arguments.is_across;
    Line line;
    line.team = 1 << team_bits;
    line.member = is_across ? THREAD / teams : THREAD & (line.team - 1);
    const i64 result = GROUP * teams + (is_across ? THREAD & (teams - 1) : THREAD >> team_bits);
    const i64 row = quotient(result, c->arguments.inner);
    line.inner = result - row * c->arguments.inner;
    line.outer = quotient(row, c->arguments.segments);

    Partial total = {0};
    if (line.outer < c->arguments.outer) fold_segment(c, &total, line, row - line.outer * c->arguments.segments);
#if GROUP_SIZE > 1
    SHARED Partial totals[GROUP_SIZE];
    ROLLED for (int half_team = line.team / 2; half_team; half_team /= 2) {
        if (line.member >= half_team && line.member < 2 * half_team) totals[THREAD] = total;
        BARRIER();
        if (line.member < half_team) {
            const Partial other = totals[THREAD + half_team * (is_across ? teams : 1)];
            if (other.is_present) take(&total, other.item);
        }
    }
#endif
    if (line.member == 0 && line.outer < c->arguments.outer) {
#if MAKES_BLOCKS
        ((GLOBAL Item *)c->results)[result] = total.item;
#else
        c->results[result] = finished(total.item);
#endif
    }
}
