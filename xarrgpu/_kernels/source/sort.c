/* Stable sorts of `rows` contiguous rows of `length` keys, which are unsigned words of type Key.

   Rows that fit a tile take one step, MERGE. Longer ones take a radix pass for each byte: COUNT the
   digits of each tile, scan those counts, and SCATTER. No group waits for another, and warps are
   used only where the compiler takes NVIDIA's assembly language.

   With PIVOTS, one pass partitions the rows: a key's digit is then its place among its row's pivots. */
#define MERGE 0
#define COUNT 1
#define SCATTER 2

#define DIGITS 256
#define LAST_KEY ((Key)~(Key)0)
#define IN_STEPS(i, end) ROLLED for (int i = THREAD; i < (end); i += GROUP_SIZE)

/* Return a word that compares as the number with these bits does. A float has a sign and a
   magnitude: negating that makes the two zeros equal. An integer is all magnitude. */
INLINE Key ordered(const Context *c, Key bits) {
    const Key magnitude = bits & (Key)c->arguments.magnitude_bits;
    /* As a product, this runs beside the comparisons. Adding the top bit flips it. */
    const Key sign = (Key)((Staged)(bits >> (8 * sizeof(Key) - 1)) * (Key)c->arguments.sign_weight + 1);
    const Key number = (Key)((Staged)magnitude * sign + (Key)c->arguments.sign_bit);
    return magnitude > (Key)c->arguments.infinity ? LAST_KEY : number;
}

#if STEP == MERGE

/* Each row has a power of two of slots. Those beyond its length hold LAST_KEY, and stay last. */
KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED Key keys[2][TILE];
    SHARED u16 columns[2][TILE];
    const int length = (int)c->arguments.length, levels = (int)c->arguments.levels;
    const int column_mask = (1 << levels) - 1;
    const i64 first_row = GROUP * (TILE >> levels), start = first_row * length;
    const int slots = (int)min(c->arguments.rows - first_row, (i64)(TILE >> levels)) << levels;

    IN_STEPS(slot, slots) {
        const int column = slot & column_mask, row = (slot >> levels) * length;
        keys[0][slot] = column < length ? ordered(c, c->keys[start + row + column]) : LAST_KEY;
        columns[0][slot] = (u16)column;
    }
    BARRIER();

    /* A key's place in two merged runs is its place in its own, plus its rank in the other. */
    for (int level = 0; level < levels; ++level) {
        const int from = level & 1, width = 1 << level;
        IN_STEPS(slot, slots) {
            const Key key = keys[from][slot];
            const bool yields = (slot & width) != 0;
            SHARED_POINTER const Key *other = keys[from] + ((slot ^ width) & -width);
#define PRECEDES(rival) (yields ? (rival) <= key : (rival) < key)
            int rank = 0;
            for (int step = width / 2; step; step /= 2)
                if (PRECEDES(other[rank + step - 1])) rank += step;
            const int place = (slot & ~width) + rank + PRECEDES(other[rank]);
            keys[1 - from][place] = key;
            columns[1 - from][place] = columns[from][slot];
        }
        BARRIER();
    }

    IN_STEPS(slot, slots) {
        const int column = slot & column_mask, origin = columns[levels & 1][slot];
        const i64 row = start + (slot >> levels) * length;
        if (column < length) {
            if (c->arguments.moves_keys) c->sorted_keys[row + column] = c->keys[row + origin];
            if (c->arguments.moves_indices) c->sorted_indices[row + column] = origin;
        }
    }
}

#else

/* Counts lie by row, then digit, then tile, so that their scan gives places in the whole array. */
typedef struct { i64 start, column, first_count; int size; Key pivots[PIVOTS + 1]; } Tile;

INLINE Tile own_tile(const Context *c) {
    const u32 tiles = (u32)c->arguments.tiles, row = (u32)GROUP / tiles, number = (u32)GROUP % tiles;
    Tile tile;
    tile.column = (i64)number * TILE;
    tile.start = row * c->arguments.length + tile.column;
    tile.first_count = (i64)row * DIGITS * tiles + number;
    tile.size = (int)min(c->arguments.length - tile.column, (i64)TILE);
#if PIVOTS
    UNROLLED for (int j = 0; j < PIVOTS; ++j) tile.pivots[j] = ordered(c, c->pivots[j * c->arguments.rows + row]);
#endif
    return tile;
}

#define COUNT_OF(digit) (tile.first_count + (digit) * c->arguments.tiles)

#if IS_BOUNDED
/* Integers are sorted by their distance from the least. For each byte that none of those has, one
   of the first passes does nothing, and the first that is left reads the `source`. */
INLINE bool has_work(Context *c) {
    const Key least = *c->least, range = *c->greatest - least;
    UNROLLED for (int byte = 1; byte < (int)sizeof(Key); ++byte) c->arguments.shift -= range >> 8 * byte ? 0 : 8;
    c->arguments.sign_bit = (i64)(Key)(0 - least);
    if (c->arguments.shift == 0) c->keys = c->source;
    return c->arguments.shift >= 0;
}
#define OPEN_PASS OPEN_CONTEXT; if (!has_work(&context)) return
#else
#define OPEN_PASS OPEN_CONTEXT
#endif

#define LAST_DIGIT (PIVOTS ? 2 * PIVOTS : DIGITS - 1)

INLINE int digit_of(const Context *c, const Tile *tile, Key bits) {
    const Key key = ordered(c, bits);
    int digit = PIVOTS ? 0 : (int)(key >> (int)c->arguments.shift) & (DIGITS - 1);
    UNROLLED for (int j = 0; j < PIVOTS; ++j) digit += (key >= tile->pivots[j]) + (key > tile->pivots[j]);
    return digit;
}

#if GROUP_SIZE == 1

KERNEL run(PARAMETERS) {
    OPEN_PASS;
    const Tile tile = own_tile(c);
#if STEP == COUNT
    i32 counts[DIGITS] = {0};
    IN_STEPS(i, tile.size) ++counts[digit_of(c, &tile, c->keys[tile.start + i])];
    IN_STEPS(digit, DIGITS) c->counts[COUNT_OF(digit)] = counts[digit];
#else
    i64 ends[DIGITS];
    IN_STEPS(digit, DIGITS) ends[digit] = c->ends[COUNT_OF(digit)];
    for (int i = tile.size - 1; i >= 0; --i) {
        const Key key = c->keys[tile.start + i];
        const i64 place = --ends[digit_of(c, &tile, key)];
        if (c->arguments.moves_keys) c->sorted_keys[place] = key;
        if (c->arguments.moves_indices)
            c->sorted_indices[place] = c->arguments.shift ? c->indices[tile.start + i] : (u32)(tile.column + i);
    }
#endif
}

#else

/* ITEMS is odd, so threads that each read consecutive items of local memory use different banks. */
#define ITEMS (TILE / GROUP_SIZE)
#define EACH_ITEM UNROLLED for (int k = 0; k < ITEMS; ++k)
#define STRIPED (k * GROUP_SIZE + THREAD)

/* Past the end of a tile, threads move its last item again, so that no access is behind a branch. */
#define CLAMPED ((u32)min(STRIPED, tile.size - 1))
#define LOAD_STRIPED(items, source) EACH_ITEM items[k] = ((source) + tile.start)[CLAMPED]
#define PAST_THE_END(mask) (STRIPED < tile.size ? 0 : (mask))

#if STEP == COUNT

KERNEL run(PARAMETERS) {
    OPEN_PASS;
    /* The second half takes what lies past the end, and is never read. */
    SHARED i32 counts[2 * DIGITS];
    const Tile tile = own_tile(c);
    Key keys[ITEMS];
    LOAD_STRIPED(keys, c->keys);
    IN_STEPS(digit, DIGITS) counts[digit] = 0;
    BARRIER();
    EACH_ITEM SHARED_INCREMENT(&counts[digit_of(c, &tile, keys[k]) | PAST_THE_END(DIGITS)]);
    BARRIER();
    IN_STEPS(digit, DIGITS) c->counts[COUNT_OF(digit)] = counts[digit];
}

#elif defined(TAKES_PTX) && GROUP_SIZE == DIGITS

/* Each warp takes a run of the tile, 32 keys at a time. Votes tell a thread which others in its
   warp have the same digit, and so its key's rank among them. */
#define WARPS (GROUP_SIZE / 32)
#define IN_RUN (THREAD / 32 * 32 * ITEMS + k * 32 + THREAD % 32)

#define WARP_BARRIER() asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")

/* From C, the compiler makes three times the logical instructions, and those bound this kernel. */
INLINE u32 threads_agreeing(int digit, int bit) {
    u32 threads;
    asm volatile(
        "{ .reg .pred is_set; .reg .b32 own;"
        "  and.b32 own, %1, %2;"
        "  setp.ne.u32 is_set, own, 0;"
        "  vote.sync.ballot.b32 %0, is_set, 0xffffffff;"
        "  @!is_set mad.lo.s32 %0, %0, -1, -1; }"
        : "=r"(threads) : "r"(digit), "r"(bit));
    return threads;
}

INLINE u32 threads_with(int digit) {
    u32 alike = ~0u;
    UNROLLED for (int bit = 1; bit <= LAST_DIGIT; bit *= 4) {
        const u32 low = threads_agreeing(digit, bit), high = threads_agreeing(digit, 2 * bit);
#if NVIDIA_ARCHITECTURE >= 50
        asm("lop3.b32 %0, %0, %1, %2, 0x80;" : "+r"(alike) : "r"(low), "r"(high)); /* All three. */
#else
        alike &= low & high;
#endif
    }
    return alike;
}

/* Replace the counts by where each warp's keys of each digit start in the sorted tile, and move
   `offsets` back by where each digit ends there. A thread takes one digit. */
INLINE void scan_counts(SHARED_POINTER u32 *counts, SHARED_POINTER u32 *sums, SHARED_POINTER i64 *offsets, int size) {
    u32 total = 0;
    UNROLLED for (int warp = 0; warp < WARPS; ++warp) total += counts[warp * DIGITS + THREAD];
    sums[THREAD + THREAD / 16] = total;
    BARRIER();
    if (THREAD < 16) {
        u32 running = 0;
        UNROLLED for (int j = 0; j < 16; ++j) sums[THREAD * 17 + j] = running += sums[THREAD * 17 + j];
    }
    BARRIER();
    u32 end = sums[THREAD + THREAD / 16];
    UNROLLED for (int run = 0; run < 15; ++run) end += run < THREAD / 16 ? sums[run * 17 + 15] : 0;
    offsets[THREAD] -= min((int)end, size);
    UNROLLED for (int warp = WARPS - 1; warp >= 0; --warp) counts[warp * DIGITS + THREAD] = end -= counts[warp * DIGITS + THREAD];
}

CROWDED_KERNEL(MOVES_INDICES ? 2 : 3) run(PARAMETERS) {
    OPEN_PASS;
    /* The keys in their new order, and later the indices. */
    SHARED Staged staged[TILE];
    SHARED i64 offsets[DIGITS];
    SHARED u32 counts[WARPS * DIGITS], sums[16 * 17];
    const Tile tile = own_tile(c);
    SHARED_POINTER u32 *own_counts = counts + THREAD / 32 * DIGITS;
    const u32 earlier = (1u << THREAD % 32) - 1, later = ~earlier << 1;

    /* Past the end lie NaNs, or the greatest integers, whose digits are all last. */
    const Key last = (Key)~c->arguments.sign_bit;
    Key keys[ITEMS];
    if (tile.size == TILE) {
        EACH_ITEM keys[k] = (c->keys + tile.start)[IN_RUN];
    } else {
        EACH_ITEM keys[k] = IN_RUN < tile.size ? (c->keys + tile.start)[IN_RUN] : last;
    }
    offsets[THREAD] = c->ends[COUNT_OF(THREAD)];
    UNROLLED for (int j = 0; j < DIGITS; j += 32) own_counts[j + THREAD % 32] = 0;
    WARP_BARRIER();

    /* A tag is the digit above the rank in the warp's run. */
    u32 tags[ITEMS];
    EACH_ITEM {
        const int digit = digit_of(c, &tile, keys[k]);
        const u32 alike = threads_with(digit), rank = own_counts[digit] + POPCOUNT(alike & earlier);
        WARP_BARRIER();
        if (!(alike & later)) own_counts[digit] = rank + 1;
        WARP_BARRIER();
        tags[k] = digit << 16 | rank;
    }
    BARRIER();
    scan_counts(counts, sums, offsets, tile.size);
    BARRIER();
    EACH_ITEM {
        tags[k] = own_counts[tags[k] >> 16] + (tags[k] & 0xffffu);
        staged[tags[k]] = keys[k];
    }
    BARRIER();

    /* Neighbours in the sorted tile are mostly neighbours in the array, so the stores coalesce. */
#define TARGET(array) ((array) + THREAD + offsets[digit_of(c, &tile, keys[k])])[k * GROUP_SIZE]
    EACH_ITEM keys[k] = (Key)staged[STRIPED];
    if (!MOVES_INDICES && tile.size == TILE) {
        EACH_ITEM TARGET(c->sorted_keys) = keys[k];
    } else if (c->arguments.moves_keys) {
        EACH_ITEM if (STRIPED < tile.size) TARGET(c->sorted_keys) = keys[k];
    }
#if MOVES_INDICES
    u32 indices[ITEMS];
    if (c->arguments.shift) {
        EACH_ITEM indices[k] = (c->indices + tile.start)[min(IN_RUN, tile.size - 1)];
    } else {
        EACH_ITEM indices[k] = (u32)tile.column + IN_RUN;
    }
    BARRIER();
    EACH_ITEM staged[tags[k]] = indices[k];
    BARRIER();
    EACH_ITEM if (STRIPED < tile.size) TARGET(c->sorted_indices) = (u32)staged[STRIPED];
#endif
}

#else

/* The tile is ranked by sorting tags, each a key's digit above its position in the tile. */
#define DIGIT_IN(tag) ((tag) >> 16)
#define POSITION_IN(tag) ((tag) & 0xffffu)

/* A thread counts 16 nibbles in 8 words: nibbles 0 to 7 in the low halves, the rest in the high
   ones. With a ninth, empty word, the threads that scan them are on different banks. */
#define WORDS 9
#define EACH_COUNTER UNROLLED for (int w = 0; w < WORDS; ++w)
#define COUNTER_OF(tag) counters[((tag) >> shift & 7) * GROUP_SIZE + THREAD]
#define HALF_OF(tag) (((tag) >> shift & 8) * 2)
#define RUN 16
#define RUNS (GROUP_SIZE / RUN)

/* Replace each counter by the number of tags with a lower nibble, or the same in an earlier thread. */
INLINE void scan_counters(SHARED_POINTER u32 *counters, SHARED_POINTER u32 *sums) {
    u32 own[WORDS], sum = 0;
    EACH_COUNTER {
        own[w] = sum;
        sum += counters[THREAD * WORDS + w];
    }
    sums[THREAD + THREAD / RUN] = sum;
    BARRIER();
    if (THREAD < RUNS) {
        SHARED_POINTER u32 *run = sums + THREAD * (RUN + 1);
        u32 items[RUN], running = 0;
        UNROLLED for (int j = 0; j < RUN; ++j) items[j] = run[j];
        UNROLLED for (int j = 0; j < RUN; ++j) {
            run[j] = running;
            running += items[j];
        }
        run[RUN] = running;
    }
    BARRIER();
    u32 before = sums[THREAD + THREAD / RUN];
    UNROLLED for (int r = 0; r < RUNS; ++r) {
        /* All of the low halves come before any high one. */
        const u32 total = sums[r * (RUN + 1) + RUN];
        before += (total << 16) + (r < THREAD / RUN ? total : 0);
    }
    EACH_COUNTER counters[THREAD * WORDS + w] = before + own[w];
}

/* Sort the tags by the four bits from `shift`. Needs a barrier before it, and ends with one. */
INLINE void sort_by_nibble(
    SHARED_POINTER u32 *tags, SHARED_POINTER u32 *counters, SHARED_POINTER u32 *sums, int shift
) {
    u32 own[ITEMS], ranks[ITEMS];
    EACH_ITEM own[k] = tags[THREAD * ITEMS + k];
    EACH_COUNTER counters[w * GROUP_SIZE + THREAD] = 0;
    EACH_ITEM {
        ranks[k] = COUNTER_OF(own[k]);
        COUNTER_OF(own[k]) = ranks[k] + (1u << HALF_OF(own[k]));
    }
    BARRIER();
    scan_counters(counters, sums);
    BARRIER();
    EACH_ITEM ranks[k] = (ranks[k] + COUNTER_OF(own[k])) >> HALF_OF(own[k]) & 0xffffu;
    EACH_ITEM tags[ranks[k]] = own[k];
    BARRIER();
}

/* Return how many of the first `size` sorted tags have a digit up to `digit`. */
INLINE int end_of_digit(SHARED_POINTER const u32 *tags, int size, u32 digit) {
    int end = 0;
    while (size) {
        const int lower = size / 2;
        const bool is_later = DIGIT_IN(tags[end + lower]) <= digit;
        end += is_later ? lower + 1 : 0;
        size = is_later ? size - lower - 1 : lower;
    }
    return end;
}

/* Neighbours in the sorted tile are mostly neighbours in the array, so the stores coalesce. */
#define STORE_SORTED(target, Item)                                                                \
    EACH_ITEM {                                                                                   \
        const u32 tag = tags[CLAMPED];                                                            \
        (target)[offsets[DIGIT_IN(tag)] + CLAMPED] = (Item)staged[POSITION_IN(tag)];              \
    }

CROWDED_KERNEL(3) run(PARAMETERS) {
    OPEN_PASS;
    /* The keys in their old order, and later the indices. */
    SHARED Staged staged[TILE];
    SHARED i64 offsets[DIGITS];
    SHARED u32 tags[TILE], counters[WORDS * GROUP_SIZE], sums[RUNS * (RUN + 1)];
    SHARED int parked_size;
    Tile tile = own_tile(c);
    if (THREAD == 0) parked_size = tile.size;

    Key keys[ITEMS];
    LOAD_STRIPED(keys, c->keys);
    IN_STEPS(digit, DIGITS) offsets[digit] = c->ends[COUNT_OF(digit)];
    EACH_ITEM {
        staged[STRIPED] = keys[k];
        tags[STRIPED] = (digit_of(c, &tile, keys[k]) | PAST_THE_END(DIGITS - 1)) << 16 | STRIPED;
    }
    BARRIER();
    ROLLED for (int shift = 16; shift < 24; shift += 4) sort_by_nibble(tags, counters, sums, shift);
    /* Read afresh, or the compiler keeps every item's offset in a register through the sort. */
    tile.size = parked_size;
    IN_STEPS(digit, DIGITS) offsets[digit] -= end_of_digit(tags, tile.size, digit);
    BARRIER();

    if (c->arguments.moves_keys) STORE_SORTED(c->sorted_keys, Key);
    if (!c->arguments.moves_indices) return;
    u32 indices[ITEMS];
    if (c->arguments.shift) {
        LOAD_STRIPED(indices, c->indices);
    } else {
        EACH_ITEM indices[k] = (u32)tile.column + STRIPED;
    }
    BARRIER();
    EACH_ITEM staged[STRIPED] = indices[k];
    BARRIER();
    STORE_SORTED(c->sorted_indices, u32);
}

#endif
#endif
#endif
