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

INLINE u64 random_carried(u32 digit, u64 count, u64 carry) {
    const u64 lower = (u64)digit * (u32)count + (u32)carry;
    return (u64)digit * (u32)(count >> 32) + (carry >> 32) + (lower >> 32);
}

INLINE u64 random_bounded(u64 low, u64 high, u64 largest) {
    const u64 count = largest + 1;
    u64 carry = random_carried((u32)(low >> 32), count, random_carried((u32)low, count, 0));
    carry = random_carried((u32)(high >> 32), count, random_carried((u32)high, count, carry));
    return count == 0 ? high : carry;
}

/* `last` is the greatest place, since their count may be 2**32. */
INLINE u32 random_turned(u32 place, u32 other, u64 key, u32 last) {
    u32 mixed = (other + (u32)key) * 0xD2511F53u;
    mixed = (mixed ^ mixed >> 16 ^ (u32)(key >> 32)) * 0xCD9E8D57u;
    const u32 step = (u32)(((u64)mixed * last + mixed) >> 32);
    return place + step - (step > last - place ? last + 1 : 0);
}

INLINE u64 random_scrambled(u64 index, u64 low, u64 high, u64 bits, u64 count) {
    const u32 last_column = (u32)(((u64)1 << bits) - 1), rows = (u32)(count >> bits), rest = (u32)count & last_column;
    u32 row = (u32)(index >> bits), column = (u32)index & last_column;
    UNROLLED for (int step = 0; step < 6; ++step) {
        row = random_turned(row, column, low, rows - (column >= rest));
        column = random_turned(column, row, high, row < rows ? last_column : rest - 1);
        low += high + 0x9E3779B9u;
        high += low;
    }
    return (u64)row << bits | column;
}
