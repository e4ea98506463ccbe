/* The samplers on philox.h, in the floating-point type T. variates.py is the same steps in the same
   order, and explains them: a change to one must be made to the other. */
#define EACH_ATTEMPT ROLLED for (int attempt = 0; attempt < 64; ++attempt)
#define SMALL_MEAN 10
#define LONGEST_COUNT 64
#define FEW_DRAWS 64
#define LOG_LARGEST NUMBER(43.668272375276555)
#define SERIES_TERMS ((int)(8 * sizeof(T) / 6))

INLINE T NAME(random_log)(T x) {
    int exponent;
    T mantissa = frexp(x, &exponent);
    const bool is_low = mantissa < NUMBER(0.70703125);
    mantissa = is_low ? 2 * mantissa : mantissa;
    const T ratio = (mantissa - 1) / (mantissa + 1), square = ratio * ratio;
    T series = 0;
    UNROLLED for (int n = SERIES_TERMS; n > 0; --n)
        series = (series + (T)2 / (2 * n + 1)) * square;
    return (T)(exponent - is_low) * NUMBER(0.6931471805599453) + (series + 2) * ratio;
}

INLINE T NAME(random_log1p)(T x) {
    const T rounded = 1 + x;
    return NAME(random_log)(rounded) + (x - (rounded - 1)) / rounded;
}

INLINE T NAME(random_decay)(T x) {
    const T part = x / 16;
    T series = 1;
    UNROLLED for (int n = 2 * SERIES_TERMS; n > 0; --n)
        series = 1 + series * (part * ((T)1 / n));
    UNROLLED for (int n = 0; n < 4; ++n) series = series * series;
    return 1 / series;
}

INLINE T NAME(random_growth)(T x) {
    const T part = fmin(x, LOG_LARGEST) / 64;
    T series = 1;
    UNROLLED for (int n = 2 * SERIES_TERMS; n > 1; --n)
        series = 1 + series * (part * ((T)1 / n));
    series *= part;
    UNROLLED for (int n = 0; n < 6; ++n) series *= series + 2;
    return series;
}

INLINE T NAME(random_loss)(T x) {
    const T growth = NAME(random_growth)(x);
    return growth / (growth + 1);
}

INLINE T NAME(random_uniform)(u64 word) {
    return sizeof(T) == 4 ? (T)(i32)(word >> 40) * NUMBER(0x1p-24)
                          : (T)(i64)(word >> 11) * NUMBER(0x1p-53);
}

INLINE T NAME(random_exponential)(u64 word) {
    const T tail = (T)(i64)(word >> 1 | 1) * NUMBER(0x1p-64);
    const T survival = word & 1 ? tail : 1 - tail;
    return (word & 1 ? 0 : tail - (1 - survival)) - NAME(random_log)(survival);
}

INLINE T NAME(random_normal)(u64 low, u64 high) {
    const T angle = (T)(i64)(high | 1) * (NUMBER(3.141592653589793) * NUMBER(0x1p-64));
    const T square = angle * angle;
    T series = 1;
    UNROLLED for (int n = SERIES_TERMS; n > 0; --n)
        series = 1 - series * (square * ((T)1 / (2 * n * (2 * n + 1))));
    return sqrt(2 * NAME(random_exponential)(low)) * (series * angle);
}

/* Threads need no attempt apart from the others, so `random_gamma` makes the first too. */
INLINE T NAME(random_first_gamma)(u64 seed, T shape) { return 0; }

INLINE T NAME(random_gamma)(u64 seed, T first, T shape) {
    const T centre = shape - (T)1 / 3, spread = 1 / sqrt(9 * centre);
    T step;
    EACH_ATTEMPT {
        const RandomBlock block = random_block(attempt, 0, seed);
        const T x = NAME(random_normal)(block.low, block.high);
        step = spread * x;
        const T level = 1 - NAME(random_uniform)(random_low_word(attempt, 1, seed));
        if (level < 1 - NUMBER(0.0331) * (x * x) * (x * x)) break;
        if (step <= -1) continue;
        const T growth = step * (3 + step * (3 + step));
#if IS_FLOAT64
        /* Single precision settles nearly every case alike. Its error is a tenth of this margin. */
        const float half_square = (float)(x * x / 2), weight = (float)centre;
        const float gain = 3 * log((float)(1 + step)), loss = (float)growth, drawn = log((float)level);
        const float excess = drawn - half_square - weight * (gain - loss);
        const float margin = 1e-5f * (1 + half_square - drawn + weight * (1 + fabs(gain) + fabs(loss)));
        if (excess < -margin) break;
        if (excess > margin) continue;
#endif
        if (!(NAME(random_log)(level) > x * x / 2 + centre * (3 * NAME(random_log1p)(step) - growth))) break;
    }
    return centre * ((1 + step) * (1 + step) * (1 + step));
}

INLINE T NAME(random_exponential_if)(bool is_wanted, u64 index, u64 call, u64 key) {
    if (!is_wanted) return 1;
    return NAME(random_exponential)(random_word(index, call, key));
}

INLINE T NAME(random_log_poisson)(T mean, T excess) {
    const T count = mean + excess, z = count + 1;
    const T tail = z + (T)195 / 371
        / (z + (T)22999 / 22737 / (z + (T)29944523 / 19733142 / (z + 1)));
    const T rest = (T)1 / 12 / (z + (T)1 / 30 / (z + (T)53 / 210 / tail));
    const T deviance = count * NAME(random_log1p)((excess + 1) / mean) - (excess + 1);
    return -deviance - NAME(random_log)(NUMBER(6.283185307179586) * z) / 2 - rest;
}

INLINE i64 NAME(random_counted)(u64 seed, T first, T rate, T decline) {
    EACH_ATTEMPT {
        T rest = NAME(random_uniform)(random_low_word(attempt, 0, seed)), mass = first;
        ROLLED for (int k = 0; k < LONGEST_COUNT; ++k) {
            if (!(rest >= mass)) return k;
            rest -= mass;
            mass *= fmax(rate - k * decline, (T)0) / (k + 1);
        }
    }
    return LONGEST_COUNT - 1;
}

typedef struct { T offset, level, height; bool is_central; } NAME(Proposal);

INLINE NAME(Proposal) NAME(random_proposal)(u64 seed, int attempt, T a, T b, T shift) {
    const RandomBlock block = random_block(attempt, 0, seed);
    const T across = NAME(random_uniform)(block.low) - NUMBER(0.5), level = 1 - NAME(random_uniform)(block.high);
    const T edge = fmax(NUMBER(0.5) - fabs(across), NUMBER(0x1p-24));
    const T offset = floor((2 * a / edge + b) * across + shift);
    const T height = level / (a / (edge * edge) + b);
    const NAME(Proposal) drawn = {offset, level, height, edge >= NUMBER(0.07)};
    return drawn;
}

INLINE i64 NAME(random_poisson)(u64 seed, T mean) {
    if (!(mean >= SMALL_MEAN)) return NAME(random_counted)(seed, NAME(random_decay)(mean), mean, 0);
    const T whole = floor(mean), b = NUMBER(0.931) + NUMBER(2.53) * sqrt(mean);
    const T a = NUMBER(0.02483) * b - NUMBER(0.059), scale = NUMBER(1.1239) + NUMBER(1.1328) / (b - NUMBER(3.4));
    const T squeeze = NUMBER(0.9277) - NUMBER(3.6224) / (b - 2);
    i64 result;
    EACH_ATTEMPT {
        const NAME(Proposal) drawn = NAME(random_proposal)(seed, attempt, a, b, mean - whole + NUMBER(0.43));
        result = (i64)((u64)(i64)whole + (u64)(i64)drawn.offset);
        if (drawn.is_central && drawn.level <= squeeze) break;
        if (result < 0) continue;
        const T bound = NAME(random_log_poisson)(mean, drawn.offset - (mean - whole));
        if (NAME(random_log)(drawn.height * scale) <= bound) break;
    }
    return result;
}

INLINE T NAME(random_log_binomial)(T mean, T failures, T excess) {
    return NAME(random_log_poisson)(mean, excess) + NAME(random_log_poisson)(failures, -excess);
}

INLINE i64 NAME(random_rarer_outcomes)(u64 seed, i64 trials, T p) {
    const T n = (T)trials, q = 1 - p, mean = n * p;
    if (!(mean >= SMALL_MEAN))
        return NAME(random_counted)(seed, NAME(random_decay)(-n * NAME(random_log1p)(-p)), n * (p / q), p / q);
    const T whole = floor(mean), deviation = sqrt(mean * q), fraction = mean - whole;
    const T b = NUMBER(1.15) + NUMBER(2.53) * deviation, a = NUMBER(0.0248) * b - NUMBER(0.0873) + NUMBER(0.01) * p;
    const T scale = (NUMBER(2.83) + NUMBER(5.1) / b) * deviation, squeeze = NUMBER(0.92) - NUMBER(4.2) / b;
    i64 result;
    EACH_ATTEMPT {
        const NAME(Proposal) drawn = NAME(random_proposal)(seed, attempt, a, b, fraction + NUMBER(0.5));
        result = (i64)whole + (i64)drawn.offset;
        if (drawn.is_central && drawn.level <= squeeze) break;
        if (result < 0 || result > trials) continue;
        const T peak = NAME(random_log_binomial)(mean, n * q, floor(fraction + p) - fraction);
        const T bound = NAME(random_log_binomial)(mean, n * q, drawn.offset - fraction) - peak;
        if (NAME(random_log)(drawn.height * scale) <= bound) break;
    }
    return result;
}

INLINE i64 NAME(random_binomial)(u64 seed, i64 trials, T chance) {
    const i64 rarer = NAME(random_rarer_outcomes)(seed, trials, fmin(chance, 1 - chance));
    return chance > NUMBER(0.5) ? trials - rarer : rarer;
}

INLINE i64 NAME(random_from_urn)(u64 seed, int draws, i64 marked, i64 total) {
    i64 result = 0;
    ROLLED for (int n = 0; n < draws; n += 2) {
        const RandomBlock block = random_block(n / 2, 1, seed);
        result += NAME(random_uniform)(block.low) * (T)(total - n) < (T)(marked - result);
        result += n + 1 < draws && NAME(random_uniform)(block.high) * (T)(total - n - 1) < (T)(marked - result);
    }
    return result;
}

INLINE T NAME(random_log_table)(T mean, T draws, T marked, T total, T excess) {
    const T left = marked - mean;
    return NAME(random_log_binomial)(mean, draws - mean, excess) + NAME(random_log_binomial)(total - draws - left, left, excess);
}

INLINE i64 NAME(random_rarer_draws)(u64 seed, i64 draws, i64 marked, i64 total) {
    if (draws <= FEW_DRAWS) return NAME(random_from_urn)(seed, (int)max(draws, (i64)0), marked, total);
    const T n = (T)draws, good = (T)marked, both = (T)total, mean = n * (good / both);
    const T whole = floor(mean), variance = mean * (1 - good / both) * ((both - n) / (both - 1));
    const T fraction = mean - whole, width = NUMBER(1.7155277699214135) * sqrt(variance + NUMBER(0.5)) + NUMBER(0.8989161620588988);
    const T mode = floor(fraction + (n + good + 1 - 2 * mean) / (both + 2));
    const T peak = NAME(random_log_table)(mean, n, good, both, mode - fraction);
    EACH_ATTEMPT {
        const RandomBlock block = random_block(attempt, 0, seed);
        const T level = 1 - NAME(random_uniform)(block.low);
        const T offset = floor(fraction + NUMBER(0.5) + width * (NAME(random_uniform)(block.high) - NUMBER(0.5)) / level);
        if (!(offset >= -whole && offset <= n - whole)) continue;
        const T bound = NAME(random_log_table)(mean, n, good, both, offset - fraction) - peak;
        if (2 * NAME(random_log)(level) <= bound) return (i64)whole + (i64)offset;
    }
    return (i64)whole + (i64)mode;
}

INLINE i64 NAME(random_hypergeometric)(u64 seed, i64 good, i64 bad, i64 sample) {
    const i64 total = good + bad, fewer = min(sample, total - sample), rarer = min(good, bad);
    i64 count = NAME(random_rarer_draws)(seed, min(fewer, rarer), max(fewer, rarer), total);
    count = good > bad ? fewer - count : count;
    return fewer < sample ? good - count : count;
}

INLINE i64 NAME(random_zipf)(u64 seed, T power) {
    const T mass = NAME(random_loss)(power * LOG_LARGEST), peak = NAME(random_loss)(power * NUMBER(0.6931471805599453));
    EACH_ATTEMPT {
        const RandomBlock block = random_block(attempt, 0, seed);
        const T x = floor(NAME(random_growth)(-NAME(random_log1p)(-mass * NAME(random_uniform)(block.low)) / power)) + 1;
        if (x == 1) break;
        const T height = NAME(random_uniform)(block.high) * x * NAME(random_loss)(power * NAME(random_log1p)(1 / x));
        if (x < NUMBER(0x1p63) && height <= peak) return (i64)x;
    }
    return 1;
}

INLINE T NAME(random_half_tangent)(u64 seed, T kappa) {
    const T least = NUMBER(0.5) + NUMBER(0.5) / (sqrt(1 + 4 * kappa * kappa) + 2 * kappa);
    const T narrowing = least / (least + 2 * kappa);
    T x, y;
    EACH_ATTEMPT {
        const RandomBlock block = random_block(attempt, 0, seed);
        x = 1 - NAME(random_uniform)(block.low);
        y = 2 * NAME(random_uniform)(block.high) - 1;
        const T level = x * x + y * y;
        if (level > 1) continue;
        const T height = least * level / (x * x + narrowing * (y * y));
        if (!(level > height * (2 - height) && NAME(random_log)(level / height) > 1 - height)) break;
    }
    return sqrt(narrowing) * (y / x);
}
