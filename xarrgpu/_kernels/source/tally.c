/* Add each flagged value to the bin at its offset. A group adds up its share in local memory, in
   2**copies copies of the bins, so that few of its threads meet at one sum. With PRIVATE, each
   thread has a copy of its own. */

#if PRIVATE

INLINE void add_to(SHARED_POINTER SUM *sum, SUM value) { *sum += value; }

#elif COUNTS

INLINE void add_to(SHARED_POINTER SUM *sum, SUM value) { SHARED_ADD(sum, value); }

#else

INLINE void add_to(SHARED_POINTER SUM *sum, SUM value) {
    union { SUM_WORD word; SUM sum; } next;
    SUM_WORD found = *(volatile SHARED_POINTER SUM_WORD *)sum, expected;
    do {
        next.word = expected = found;
        next.sum += value;
        found = SWAP_SUM_IF(sum, expected, next.word);
    } while (found != expected);
}

#endif

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED SUM sums[SUMS];
    const int bins = (int)c->arguments.bins, shift = (int)c->arguments.copies, copies = 1 << shift;
    ROLLED for (int n = THREAD; n < bins << shift; n += GROUP_SIZE) sums[n] = 0;
    BARRIER();
    ROLLED for (i64 start = GROUP * TILE; start < c->arguments.size; start += c->arguments.groups * TILE) {
        Inputs in[PACKS];
        load_tile(c, (index_t)start, in);
        EACH_PACK EACH_LANE if (lane < in[k].count) {
            const Results results = evaluate(c, &in[k], lane);
            if (results.value2)
                add_to(sums + ((int)results.value1 << shift) + (THREAD & (copies - 1)), (SUM)results.value0);
        }
    }
    for (int left = copies / 2; left > 0; left /= 2) {
        BARRIER();
        ROLLED for (int n = THREAD; n < bins << shift; n += GROUP_SIZE)
            if ((n & (copies - 1)) < left) sums[n] += sums[n + left];
    }
    BARRIER();
    ROLLED for (int bin = THREAD; bin < bins; bin += GROUP_SIZE)
        if (sums[bin << shift] != 0) deliver((GLOBAL STORED *)c->target + bin, (VALUE)sums[bin << shift]);
}
