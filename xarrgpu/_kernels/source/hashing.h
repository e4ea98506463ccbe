/* An open hash table of 2**bits slots, at most half full. A slot is zero, or else the rank of one
   of the `size` keys. The first key, or the last unless `prefer_first`, has the highest rank. */
#define POSITION_OF(rank) (c->arguments.prefer_first ? c->arguments.size - (rank) : (i64)(rank) - 1)
#define NEXT_SLOT(slot) (((slot) + 1) & (((u64)1 << c->arguments.bits) - 1))
#define GOLDEN_RATIO 0x9e3779b97f4a7c15UL

/* A thread takes ITEMS positions, a group apart. */
#if GROUP_SIZE == 1
#define EACH_ITEM ROLLED for (int k = 0; k < ITEMS; ++k)
#else
#define EACH_ITEM UNROLLED for (int k = 0; k < ITEMS; ++k)
#endif
#define INDEX ((GROUP * ITEMS + k) * GROUP_SIZE + THREAD)

INLINE u64 first_slot(const Context *c, Key key) {
    union { Key key; u32 words[sizeof(Key) / 4]; } parts;
    parts.key = key;
    u64 mixed = 0;
    /* A product carries only upwards, and the low bits of round floats are all zero. */
    UNROLLED for (int w = sizeof(Key) / 4 - 1; w >= 0; --w)
        mixed = (mixed + (parts.words[w] ^ parts.words[w] >> 16)) * GOLDEN_RATIO;
    return mixed >> (64 - c->arguments.bits);
}
