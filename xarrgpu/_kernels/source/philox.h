/* Philox4x32-10, and the integers made from it. philox.py is the same steps in the same order,
   and explains them: a change to one must be made to the other. */

typedef struct { u64 low, high; } RandomBlock;

INLINE RandomBlock random_block(u64 index, u64 call, u64 key) {
    u32 a = (u32)index, b = (u32)(index >> 32), c = (u32)call, d = (u32)(call >> 32);
    u32 key0 = (u32)key, key1 = (u32)(key >> 32);
    UNROLLED for (int step = 0; step < 10; ++step) {
        const u64 product0 = (u64)a * 0xD2511F53u, product1 = (u64)c * 0xCD9E8D57u;
        a = (u32)(product1 >> 32) ^ b ^ key0;
        b = (u32)product1;
        c = (u32)(product0 >> 32) ^ d ^ key1;
        d = (u32)product0;
        key0 += 0x9E3779B9u;
        key1 += 0xBB67AE85u;
    }
    const RandomBlock block = {a | (u64)b << 32, c | (u64)d << 32};
    return block;
}

INLINE u64 random_low_word(u64 index, u64 call, u64 key) {
    return random_block(index, call, key).low;
}

INLINE u64 random_high_word(u64 index, u64 call, u64 key) {
    return random_block(index, call, key).high;
}

INLINE u64 random_word(u64 index, u64 call, u64 key) {
    const RandomBlock block = random_block(index >> 1, call, key);
    return index & 1 ? block.high : block.low;
}

INLINE u64 random_high_product(u64 a, u64 b) {
    const u64 a0 = (u32)a, a1 = a >> 32, b0 = (u32)b, b1 = b >> 32;
    const u64 middle = a1 * b0 + (a0 * b0 >> 32);
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (u32)middle) >> 32);
}

INLINE u64 random_bounded(u64 low, u64 high, u64 largest) {
    const u64 count = largest + 1, fraction = high * count;
    const u64 carry = fraction + random_high_product(low, count) < fraction;
    return count == 0 ? high : random_high_product(high, count) + carry;
}

INLINE u64 random_scrambled(u64 value, u64 call, u64 key, u64 bits, u64 largest) {
    const u64 narrow = bits >> 1, wide = bits - narrow;
    do {
        ROLLED for (u64 step = 0; step < 8; ++step) {
            const u64 kept = value & (((u64)1 << narrow) - 1);
            const u64 noise = random_low_word(kept | step << 32, call, key);
            value = kept << wide | ((value >> narrow ^ noise) & (((u64)1 << wide) - 1));
        }
    } while (value > largest);
    return value;
}
