/* Combines the items of a team's threads. Every thread of the group must call these, and `passed`
   has room for LINES items of each. Within a warp, NVIDIA's cards need no barriers. */
#if defined(TAKES_PTX) && GROUP_SIZE >= 32
#define WARP 32
INLINE Item item_of_thread(Item own, int thread) {
    union { Item item; u32 word[(sizeof(Item) + 3) / 4]; } both;
    both.item = own;
    EACH_WORD(both, u32)
        asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(both.word[w]) : "r"(thread & 31) : "memory");
    return both.item;
}
#endif

/* Leave each line's item with the team's first thread. Each thread passes its items on once, so
   one barrier a round is enough. */
INLINE void fold_team(const Context *c, Share s, Item *lanes, SHARED_POINTER Item *passed) {
    int left = DEPTH / 2;
#ifdef WARP
    for (; (left << ACROSS) >= WARP; left /= 2) {
#else
    for (; left > 0; left /= 2) {
#endif
        if (s.rank >= left && s.rank < 2 * left) EACH_LINE passed[line * GROUP_SIZE + THREAD] = lanes[line];
        BARRIER();
        if (s.rank < left) EACH_LINE
            lanes[line] = combine(lanes[line], passed[line * GROUP_SIZE + THREAD + (left << ACROSS)]);
    }
#ifdef WARP
    /* The other threads' results are never read. */
    ROLLED for (; left > 0; left /= 2) EACH_LINE
        lanes[line] = combine(lanes[line], item_of_thread(lanes[line], THREAD + (left << ACROSS)));
#endif
}

/* Give the first thread's items to all of its team. `passed` is then free again. */
INLINE void tell_team(const Context *c, Share s, Item *lanes, SHARED_POINTER Item *passed) {
    const int first = THREAD - (s.rank << ACROSS);
#ifdef WARP
    if (DEPTH == 1) return;
    if ((DEPTH << ACROSS) <= WARP) {
        EACH_LINE lanes[line] = item_of_thread(lanes[line], first);
        return;
    }
#endif
    if (s.rank == 0) EACH_LINE passed[line * GROUP_SIZE + THREAD] = lanes[line];
    BARRIER();
    EACH_LINE lanes[line] = passed[line * GROUP_SIZE + first];
    BARRIER();
}
