/* Philox4x32-10, and the samplers on it. philox.py and variates.py are the same steps in the same
   order, and explain them: a change to one must be made to the other. */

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

#define EACH_ATTEMPT ROLLED for (int attempt = 0; attempt < 64; ++attempt)
#define SMALL_MEAN 10
#define LONGEST_COUNT 64
#define SERIES_TERMS(T) ((int)(8 * sizeof(T) / 6))

/* In the rest, T is a floating-point type, F(name) a function's name for it, and N(x) a literal.
   random_f32.h and random_f64.h expand it, so that only a kernel that needs float64 names it. */
#define DEFINE_SAMPLERS(T, F, N)                                                                   \
    DEFINE_SERIES(T, F, N) DEFINE_CONTINUOUS(T, F, N) DEFINE_DISCRETE(T, F, N)

#define DEFINE_SERIES(T, F, N)                                                                     \
    INLINE T F(log)(T x) {                                                                         \
        int exponent;                                                                              \
        T mantissa = frexp(x, &exponent);                                                          \
        const bool is_low = mantissa < N(0.70703125);                                              \
        mantissa = is_low ? 2 * mantissa : mantissa;                                               \
        const T ratio = (mantissa - 1) / (mantissa + 1), square = ratio * ratio;                   \
        T series = 0;                                                                              \
        UNROLLED for (int n = SERIES_TERMS(T); n > 0; --n)                                         \
            series = (series + (T)2 / (2 * n + 1)) * square;                                       \
        return (T)(exponent - is_low) * N(0.6931471805599453) + (series + 2) * ratio;              \
    }                                                                                              \
                                                                                                   \
    INLINE T F(log1p)(T x) {                                                                       \
        const T rounded = 1 + x;                                                                   \
        return F(log)(rounded) + (x - (rounded - 1)) / rounded;                                    \
    }                                                                                              \
                                                                                                   \
    INLINE T F(decay)(T x) {                                                                       \
        const T part = x / 16;                                                                     \
        T series = 1;                                                                              \
        UNROLLED for (int n = 2 * SERIES_TERMS(T); n > 0; --n)                                     \
            series = 1 + series * (part * ((T)1 / n));                                             \
        UNROLLED for (int n = 0; n < 4; ++n) series = series * series;                             \
        return 1 / series;                                                                         \
    }

#define DEFINE_CONTINUOUS(T, F, N)                                                                 \
    INLINE T F(uniform)(u64 word) {                                                                \
        return sizeof(T) == 4 ? (T)(i32)(word >> 40) * N(0x1p-24)                                  \
                              : (T)(i64)(word >> 11) * N(0x1p-53);                                 \
    }                                                                                              \
                                                                                                   \
    INLINE T F(exponential)(u64 word) {                                                            \
        const T tail = (T)(i64)(word >> 1 | 1) * N(0x1p-64);                                       \
        const T survival = word & 1 ? tail : 1 - tail;                                             \
        return (word & 1 ? 0 : tail - (1 - survival)) - F(log)(survival);                          \
    }                                                                                              \
                                                                                                   \
    INLINE T F(normal)(u64 low, u64 high) {                                                        \
        const T angle = (T)(i64)(high | 1) * (N(3.141592653589793) * N(0x1p-64));                  \
        const T square = angle * angle;                                                            \
        T series = 1;                                                                              \
        UNROLLED for (int n = SERIES_TERMS(T); n > 0; --n)                                         \
            series = 1 - series * (square * ((T)1 / (2 * n * (2 * n + 1))));                       \
        return sqrt(2 * F(exponential)(low)) * (series * angle);                                   \
    }                                                                                              \
                                                                                                   \
    INLINE T F(gamma)(u64 seed, T shape) {                                                         \
        const T centre = shape - (T)1 / 3, spread = 1 / sqrt(9 * centre);                          \
        T step;                                                                                    \
        EACH_ATTEMPT {                                                                             \
            const RandomBlock block = random_block(attempt, 0, seed);                              \
            const T x = F(normal)(block.low, block.high);                                          \
            step = spread * x;                                                                     \
            const T level = 1 - F(uniform)(random_low_word(attempt, 1, seed));                     \
            if (level < 1 - N(0.0331) * (x * x) * (x * x)) break;                                  \
            if (step <= -1) continue;                                                              \
            const T growth = step * (3 + step * (3 + step));                                       \
            if (!(F(log)(level) > x * x / 2 + centre * (3 * F(log1p)(step) - growth))) break;      \
        }                                                                                          \
        return centre * ((1 + step) * (1 + step) * (1 + step));                                    \
    }

#define DEFINE_DISCRETE(T, F, N)                                                                   \
    INLINE T F(log_poisson)(T mean, T excess) {                                                    \
        const T count = mean + excess, z = count + 1;                                              \
        const T tail = z + (T)195 / 371                                                            \
            / (z + (T)22999 / 22737 / (z + (T)29944523 / 19733142 / (z + 1)));                     \
        const T rest = (T)1 / 12 / (z + (T)1 / 30 / (z + (T)53 / 210 / tail));                     \
        const T deviance = count * F(log1p)((excess + 1) / mean) - (excess + 1);                   \
        return -deviance - F(log)(N(6.283185307179586) * z) / 2 - rest;                            \
    }                                                                                              \
                                                                                                   \
    INLINE i64 F(counted)(u64 seed, T first, T rate, T decline) {                                  \
        EACH_ATTEMPT {                                                                             \
            T rest = F(uniform)(random_low_word(attempt, 0, seed)), mass = first;                  \
            ROLLED for (int k = 0; k < LONGEST_COUNT; ++k) {                                       \
                if (!(rest >= mass)) return k;                                                     \
                rest -= mass;                                                                      \
                mass *= fmax(rate - k * decline, (T)0) / (k + 1);                                  \
            }                                                                                      \
        }                                                                                          \
        return LONGEST_COUNT - 1;                                                                  \
    }                                                                                              \
                                                                                                   \
    typedef struct { T offset, level, height; bool is_central; } F(Proposal);                      \
                                                                                                   \
    INLINE F(Proposal) F(proposal)(u64 seed, int attempt, T a, T b, T shift) {                     \
        const RandomBlock block = random_block(attempt, 0, seed);                                  \
        const T across = F(uniform)(block.low) - N(0.5), level = 1 - F(uniform)(block.high);       \
        const T edge = fmax(N(0.5) - fabs(across), N(0x1p-24));                                    \
        const T offset = floor((2 * a / edge + b) * across + shift);                               \
        const T height = level / (a / (edge * edge) + b);                                          \
        const F(Proposal) drawn = {offset, level, height, edge >= N(0.07)};                        \
        return drawn;                                                                              \
    }                                                                                              \
                                                                                                   \
    INLINE i64 F(poisson)(u64 seed, T mean) {                                                      \
        if (!(mean >= SMALL_MEAN)) return F(counted)(seed, F(decay)(mean), mean, 0);               \
        const T whole = floor(mean), b = N(0.931) + N(2.53) * sqrt(mean);                          \
        const T a = N(0.02483) * b - N(0.059), scale = N(1.1239) + N(1.1328) / (b - N(3.4));       \
        const T squeeze = N(0.9277) - N(3.6224) / (b - 2);                                         \
        i64 result;                                                                                \
        EACH_ATTEMPT {                                                                             \
            const F(Proposal) drawn = F(proposal)(seed, attempt, a, b, mean - whole + N(0.43));    \
            result = (i64)((u64)(i64)whole + (u64)(i64)drawn.offset);                              \
            if (drawn.is_central && drawn.level <= squeeze) break;                                 \
            if (result < 0) continue;                                                              \
            const T bound = F(log_poisson)(mean, drawn.offset - (mean - whole));                   \
            if (F(log)(drawn.height * scale) <= bound) break;                                      \
        }                                                                                          \
        return result;                                                                             \
    }                                                                                              \
                                                                                                   \
    INLINE T F(log_binomial)(T mean, T failures, T excess) {                                       \
        return F(log_poisson)(mean, excess) + F(log_poisson)(failures, -excess);                   \
    }                                                                                              \
                                                                                                   \
    INLINE i64 F(rarer_outcomes)(u64 seed, i64 trials, T p) {                                      \
        const T n = (T)trials, q = 1 - p, mean = n * p;                                            \
        if (!(mean >= SMALL_MEAN))                                                                 \
            return F(counted)(seed, F(decay)(-n * F(log1p)(-p)), n * (p / q), p / q);              \
        const T whole = floor(mean), deviation = sqrt(mean * q), fraction = mean - whole;          \
        const T b = N(1.15) + N(2.53) * deviation, a = N(0.0248) * b - N(0.0873) + N(0.01) * p;    \
        const T scale = (N(2.83) + N(5.1) / b) * deviation, squeeze = N(0.92) - N(4.2) / b;        \
        i64 result;                                                                                \
        EACH_ATTEMPT {                                                                             \
            const F(Proposal) drawn = F(proposal)(seed, attempt, a, b, fraction + N(0.5));         \
            result = (i64)whole + (i64)drawn.offset;                                               \
            if (drawn.is_central && drawn.level <= squeeze) break;                                 \
            if (result < 0 || result > trials) continue;                                           \
            const T peak = F(log_binomial)(mean, n * q, floor(fraction + p) - fraction);           \
            const T bound = F(log_binomial)(mean, n * q, drawn.offset - fraction) - peak;          \
            if (F(log)(drawn.height * scale) <= bound) break;                                      \
        }                                                                                          \
        return result;                                                                             \
    }                                                                                              \
                                                                                                   \
    INLINE i64 F(binomial)(u64 seed, i64 trials, T chance) {                                       \
        const i64 rarer = F(rarer_outcomes)(seed, trials, fmin(chance, 1 - chance));               \
        return chance > N(0.5) ? trials - rarer : rarer;                                           \
    }
