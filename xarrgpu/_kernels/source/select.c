/* Radix selection: finds the keys of up to RANKS ranks in each of `rows` contiguous rows.

   A pass finds one more byte of each answer, from the top. It counts the next digit of the
   candidates, which are the keys that begin as an answer does. Once a tile's candidates fit local
   memory, later passes read only those.

   A group takes a whole row through all passes, unless IS_TILED. Each pass is then a launch, whose
   groups add up their counts in `totals`. One more, of a group for each row, stores the answers. */
#define DIGITS 256
#define RUN 16
#define PASSES ((int)sizeof(Key))
#define LAST_KEY ((Key)~(Key)0)
#define NO_RANK 255
#define ITEMS 8
#define EACH_ITEM UNROLLED for (int k = 0; k < ITEMS; ++k)
#define IN_STEPS(i, end) ROLLED for (int i = THREAD; i < (end); i += GROUP_SIZE)
#define WANTED ((int)c->arguments.ranks)

#if GROUP_SIZE == 1
#define INCREMENT(counter) (counter)++
#else
#define INCREMENT(counter) SHARED_INCREMENT(&(counter))
#endif

typedef struct {
    Key kept[KEPT];
    /* The digits of each answer so far, and its rank among the keys that begin with them. */
    Key prefixes[RANKS];
    i32 remainders[RANKS];
    /* Ranks with one prefix share the counts of the first of them, which is their owner. */
    i32 counts[RANKS * DIGITS], sums[RANKS * RUN], owners[RANKS];
    i32 kept_count, nans;
    /* For each digit, a list of the ranks whose prefixes end with it. */
    u8 first[DIGITS], next[RANKS];
} Search;
#define SEARCH SHARED_POINTER Search *s

/* A negative float has its magnitude reversed. This is its own inverse. */
INLINE Key mirrored(const Context *c, Key bits) {
    return bits >> (8 * sizeof(Key) - 1) ? bits ^ (Key)c->arguments.reversed_bits : bits;
}

/* Unlike a sort's keys, these can be turned back, so the two zeros differ. */
INLINE Key ordered(const Context *c, Key bits) {
    const bool is_nan = (Key)(bits & (Key)c->arguments.magnitude_bits) > (Key)c->arguments.infinity;
    return is_nan ? LAST_KEY : (Key)(mirrored(c, bits) ^ (Key)c->arguments.sign_bit);
}

INLINE void begin(const Context *c, SEARCH, i64 row) {
    IN_STEPS(j, WANTED) {
        const i64 rank = c->wanted[c->arguments.ranks_differ ? j * c->arguments.rows + row : j];
        s->prefixes[j] = 0;
        s->remainders[j] = (i32)min(max(rank, (i64)0), c->arguments.length - 1);
    }
}

/* Return the first rank from `start` whose prefix ends with `digit`, or else NO_RANK. */
INLINE u8 first_ending_with(const Context *c, SEARCH, int start, u8 digit) {
    int found = NO_RANK;
    ROLLED for (int j = WANTED - 1; j >= start; --j) found = (u8)s->prefixes[j] == digit ? j : found;
    return (u8)found;
}

/* Count a key if it is a candidate, and tell whether it is. */
INLINE bool tally(SEARCH, Key key, int shift) {
    const Staged top = (Staged)key >> shift, prefix = top >> 8;
    int j = s->first[(u8)prefix];
    while (j != NO_RANK && s->prefixes[j] != prefix) j = s->next[j];
    if (j != NO_RANK) INCREMENT(s->counts[j * DIGITS + (u8)top]);
    return j != NO_RANK;
}

/* Needs a barrier before it, and ends with one. `kept_count` is over KEPT until they have fitted. */
INLINE void count(const Context *c, SEARCH, GLOBAL const Key *keys, int size, int pass, int kept_count) {
    const int shift = 8 * (PASSES - 1 - pass);
    IN_STEPS(digit, DIGITS) s->first[digit] = first_ending_with(c, s, 0, (u8)digit);
    IN_STEPS(j, WANTED) s->next[j] = first_ending_with(c, s, j + 1, (u8)s->prefixes[j]);
    IN_STEPS(i, WANTED * DIGITS) s->counts[i] = 0;
    if (THREAD == 0) s->kept_count = kept_count <= KEPT ? kept_count : 0;
    BARRIER();
    if (kept_count <= KEPT) {
        IN_STEPS(i, kept_count) tally(s, s->kept[i], shift);
    } else {
        bool has_room = true, has_nan = false;
        ROLLED for (int start = THREAD; start < size; start += ITEMS * GROUP_SIZE) {
            Key own[ITEMS];
            EACH_ITEM own[k] = keys[(u32)min(start + k * GROUP_SIZE, size - 1)];
            EACH_ITEM {
                const Key key = ordered(c, own[k]);
                has_nan |= key == LAST_KEY;
                if (start + k * GROUP_SIZE < size && tally(s, key, shift) && has_room) {
                    const int place = INCREMENT(s->kept_count);
                    has_room = place < KEPT;
                    if (has_room) s->kept[place] = key;
                }
            }
        }
        if (has_nan && pass == 0) INCREMENT(s->nans);
    }
    BARRIER();
}

/* Return how many of RUN counts lie wholly before `*rank`, and take them off it. */
INLINE int skip(SHARED_POINTER const i32 *counts, i32 *rank) {
    int skipped = 0;
    i32 running = 0, before = 0;
    UNROLLED for (int i = 0; i < RUN - 1; ++i) {
        running += counts[i];
        skipped += running <= *rank;
        before = running <= *rank ? running : before;
    }
    *rank -= before;
    return skipped;
}

/* Add a digit to each prefix. Needs a barrier before it, and ends with one. */
INLINE void choose(const Context *c, SEARCH) {
    IN_STEPS(i, WANTED * RUN) {
        const int j = i / RUN;
        int owner = 0;
        while (s->prefixes[owner] != s->prefixes[j]) ++owner;
        /* Neighbouring threads start on different banks. */
        i32 sum = 0;
        UNROLLED for (int d = 0; d < RUN; ++d) sum += s->counts[owner * DIGITS + i % RUN * RUN + (i + d) % RUN];
        s->sums[i] = sum;
        if (i % RUN == 0) s->owners[j] = owner;
    }
    BARRIER();
    IN_STEPS(j, WANTED) {
        i32 rank = s->remainders[j];
        const int run = RUN * skip(s->sums + j * RUN, &rank);
        const int digit = run + skip(s->counts + s->owners[j] * DIGITS + run, &rank);
        s->prefixes[j] = (Key)((Staged)s->prefixes[j] << 8 | digit);
        s->remainders[j] = rank;
    }
    BARRIER();
}

INLINE void answer(const Context *c, SEARCH, i64 row, bool has_nan) {
    IN_STEPS(j, WANTED) {
        const Key key = has_nan && c->arguments.nan_spoils ? LAST_KEY : s->prefixes[j];
        c->answers[j * c->arguments.rows + row] = mirrored(c, key ^ (Key)c->arguments.sign_bit);
    }
}

#if !IS_TILED

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED Search search;
    SEARCH = &search;
    begin(c, s, GROUP);
    if (THREAD == 0) s->nans = 0;
    BARRIER();
    int kept_count = KEPT + 1;
    ROLLED for (int pass = 0; pass < PASSES; ++pass) {
        count(c, s, c->keys + GROUP * c->arguments.length, (int)c->arguments.length, pass, kept_count);
        kept_count = s->kept_count;
        choose(c, s);
    }
    answer(c, s, GROUP, s->nans != 0);
}

#else

/* `totals` starts as zeros. For each pass and row it has the counts, then whether there are NaNs. */
#define TOTALS(pass) (c->totals + ((pass) * c->arguments.rows + row) * (WANTED * DIGITS + 1))
/* The prefix and the remainder with which a pass began. */
#define PROGRESS(pass, j) (c->progress + (((pass) * c->arguments.rows + row) * WANTED + (j)) * 2)

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED Search search;
    SEARCH = &search;
    const int pass = (int)c->arguments.pass;
    const u32 tiles = pass == PASSES ? 1 : (u32)c->arguments.tiles;
    const i64 row = (u32)GROUP / tiles, column = (i64)((u32)GROUP % tiles) * TILE;
    SHARED i32 kept_before;
    if (THREAD == 0) {
        kept_before = pass % PASSES ? c->kept_counts[GROUP] : KEPT + 1;
        s->nans = 0;
    }
    /* Every launch takes the same barriers, since PoCL miscompiles those behind a branch. So the
       first chooses a digit of zero, which every key has ahead of it, and the last counts nothing. */
    if (pass == 0) {
        begin(c, s, row);
        IN_STEPS(i, WANTED * DIGITS) s->counts[i] = i ? 0 : (i32)c->arguments.length;
    } else {
        IN_STEPS(j, WANTED) {
            s->prefixes[j] = (Key)PROGRESS(pass - 1, j)[0];
            s->remainders[j] = (i32)PROGRESS(pass - 1, j)[1];
        }
        IN_STEPS(i, WANTED * DIGITS) s->counts[i] = TOTALS(pass - 1)[i];
    }
    BARRIER();
    choose(c, s);
    const int size = pass == PASSES ? 0 : (int)min(c->arguments.length - column, (i64)TILE);
    const int kept_count = kept_before;
    if (kept_count <= KEPT) IN_STEPS(i, kept_count) s->kept[i] = c->kept[GROUP * KEPT + i];
    count(c, s, c->keys + row * c->arguments.length + column, size, pass, kept_count);

    if (pass == PASSES) {
        answer(c, s, row, TOTALS(0)[WANTED * DIGITS] != 0);
        return;
    }
    if (column == 0) IN_STEPS(j, WANTED) {
        PROGRESS(pass, j)[0] = s->prefixes[j];
        PROGRESS(pass, j)[1] = s->remainders[j];
    }
    IN_STEPS(i, WANTED * DIGITS) if (s->counts[i]) ATOMIC_ADD(TOTALS(pass) + i, (u32)s->counts[i]);
    if (THREAD == 0 && s->nans) ATOMIC_MAX(TOTALS(pass) + WANTED * DIGITS, 1u);
    if (kept_count > KEPT) {
        if (THREAD == 0) c->kept_counts[GROUP] = s->kept_count;
        if (s->kept_count <= KEPT) IN_STEPS(i, s->kept_count) c->kept[GROUP * KEPT + i] = s->kept[i];
    }
}

#endif
