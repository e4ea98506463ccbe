/* What the kernels of a Fourier transform share: roots of unity, and the two sides of a pass.
   Every pass is a forward transform. An inverse conjugates what it loads and what it stores. */
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); ++i)
#define ARGUMENT(name) ((index_t)c->arguments.name)

typedef struct __attribute__((aligned(2 * sizeof(REAL)))) { REAL re, im; } Complex;
/* One element from each of LANES lines. */
#if LANES == 1
typedef Complex Values;
#else
typedef struct { LANE_VECTOR re, im; } Values;
#endif

/* Returns a real argument, which travels as an integer. */
INLINE REAL unpack(i64 bits) {
    union { i64 bits; REAL value; } both;
    both.bits = bits;
    return both.value;
}

INLINE Complex complex_of(REAL re, REAL im) {
    Complex z;
    z.re = re;
    z.im = im;
    return z;
}

INLINE Complex conjugate(Complex z) { return complex_of(z.re, -z.im); }

#define DEFINE_PRODUCT(name, Type)                  \
    INLINE Type name(Type z, Complex w) {           \
        Type product;                               \
        product.re = FUSED(z.re, w.re, -z.im * w.im); \
        product.im = FUSED(z.re, w.im, z.im * w.re);  \
        return product;                             \
    }
DEFINE_PRODUCT(times, Complex)
DEFINE_PRODUCT(each_times, Values)

/* Returns exp(-2 pi i p / points), where `step` is pi / (2 points). The angle is brought within
   pi / 4 in integers, which is exact, so no table is needed for full accuracy. */
INLINE Complex root(index_t p, index_t points, REAL step) {
    const int quarters = (int)((float)p * ((float)step * 2.5464790895f) + 0.5f);
    const REAL x = (REAL)(4 * p - quarters * points) * step, square = x * x;
    const REAL sine = SINE(x, square), cosine = COSINE(square);
    const REAL re = quarters & 1 ? sine : cosine, im = quarters & 1 ? cosine : sine;
    return complex_of((quarters + 1) & 2 ? -re : re, quarters & 2 ? im : -im);
}

/* The rest is for kernels that go over lines. */
#ifdef LENGTH

/* A signal is cut into PARTS lines, whose elements lie PARTS positions apart in the source and DONE
   apart in the target. DONE is the product of the lengths of the passes before this one. */
#define PARTS (IS_SPLIT ? ARGUMENT(parts) : 1)
#define DONE (IS_LATER ? ARGUMENT(done) : 1)

typedef struct {
    /* Where its signal starts in each array, and the position of its first element there. */
    index_t source, target, first_source, first_target;
    /* Element `e` is to be multiplied by the root `e * phase` of DONE * LENGTH. */
    index_t phase;
    /* The last group repeats the last line in its spare places, and does not store those. */
    index_t is_stored;
} Line;

INLINE Line locate(const Context *c, count_t number) {
    Line line;
    line.is_stored = number < (count_t)ARGUMENT(lines);
    if (!line.is_stored) number = ARGUMENT(lines) - 1;
    const index_t inner = HAS_INNER ? number % (count_t)ARGUMENT(inner) : 0;
    if (HAS_INNER) number /= (count_t)ARGUMENT(inner);
    const index_t part = number % (count_t)PARTS;
    number /= (count_t)PARTS;
    const index_t middle = HAS_OUTER ? number % (count_t)ARGUMENT(middle) : number;
    const index_t outer = HAS_OUTER ? number / (count_t)ARGUMENT(middle) : 0;
    line.source = inner * ARGUMENT(source_inner) + middle * ARGUMENT(source_middle)
        + outer * ARGUMENT(source_outer);
    line.target = inner * ARGUMENT(target_inner) + middle * ARGUMENT(target_middle)
        + outer * ARGUMENT(target_outer);
    line.phase = (count_t)part % (count_t)DONE;
    line.first_source = part;
    line.first_target = (part - line.phase) * LENGTH + line.phase;
    return line;
}

INLINE Complex outer_root(const Context *c, index_t p) {
    return root(p, DONE * LENGTH, unpack(c->arguments.outer_step));
}

/* Leads from the transform of paired samples to twice the terms of the real signal, and from the
   conjugates of those terms back. `opposite` is the element at `samples / 2 - position`. */
INLINE Complex untangle(const Context *c, Complex own, Complex opposite, index_t position) {
    const Complex w = root(position, ARGUMENT(samples), unpack(c->arguments.samples_step));
    const Complex odd = times(complex_of(own.re - opposite.re, own.im + opposite.im), w);
    return complex_of(own.re + opposite.re + odd.im, own.im - opposite.im - odd.re);
}

INLINE bool is_own_mirror(const Context *c, index_t position) {
    return position == 0 || 2 * position == ARGUMENT(samples);
}

INLINE Complex element(const Context *c, Line line, index_t position) {
    Complex z = complex_of(0, 0);
    if (!IS_PADDED || position < ARGUMENT(source_extent)) {
        const index_t at = line.source + position * ARGUMENT(source_line);
        if (SOURCE_IS_REAL) z.re = c->source[at];
        else z = ((const GLOBAL Complex *)c->source)[at];
    }
    if (!SOURCE_IS_REAL) z.im *= unpack(c->arguments.source_sign);
    /* No real signal has these imaginary parts, and NumPy ignores them. */
    if ((SOURCE_KIND == KIND_HALF || SOURCE_KIND == KIND_PAIRED) && is_own_mirror(c, position)) z.im = 0;
    return z;
}

INLINE Complex load(const Context *c, Line line, int e) {
    const index_t position = line.first_source + e * PARTS, samples = ARGUMENT(samples);
    const index_t opposite = (samples >> 1) - position;
    if (SOURCE_HAS_FACTORS && position >= ARGUMENT(factor_count)) return complex_of(0, 0);
    Complex z;
    if (SOURCE_KIND == KIND_HALF) {
        z = element(c, line, opposite < 0 ? samples - position : position);
        if (opposite < 0) z.im = -z.im;
    } else if (SOURCE_KIND == KIND_PAIRED) {
        z = untangle(c, element(c, line, position), element(c, line, opposite), position);
    } else {
        z = element(c, line, position);
    }
#if HAS_FACTORS
    if (SOURCE_HAS_FACTORS)
        z = times(z, conjugate(((const GLOBAL Complex *)c->source_factors)[position]));
#endif
    return z;
}

/* This is apart from `store`, so that a thread can load all its factors before it stores. */
INLINE Complex with_factor(const Context *c, Line line, int e, Complex z) {
#if HAS_FACTORS
    const index_t position = line.first_target + e * DONE;
    if (TARGET_HAS_FACTORS) z = times(z, ((const GLOBAL Complex *)c->target_factors)[position]);
#endif
    return z;
}

INLINE void store(const Context *c, Line line, index_t e, Complex z) {
    const index_t position = line.first_target + e * DONE;
    if (!line.is_stored || (IS_CUT && position >= ARGUMENT(target_extent))) return;
    const index_t at = line.target + position * ARGUMENT(target_line);
    z.re *= unpack(c->arguments.scale);
    /* Adding zero keeps a conjugate's zero positive, and so the angle of a negative term. */
    z.im = FUSED(z.im, unpack(c->arguments.imaginary_scale), (REAL)0);
    if (TARGET_KIND == KIND_HALF && is_own_mirror(c, position)) z.im = 0;
    if (TARGET_IS_REAL) c->target[at] = z.re;
    else ((GLOBAL Complex *)c->target)[at] = z;
}

/* A group has TEAMS teams of TEAM threads, each with a line. Neighbouring threads are in different
   teams on a side where neighbouring lines are closer in memory than a line's elements. */
#define TEAM_OF(is_across) ((is_across) ? (u32)THREAD % TEAMS : (u32)THREAD / TEAM)
#define MEMBER_OF(is_across) ((is_across) ? (u32)THREAD / TEAMS : (u32)THREAD % TEAM)
#endif
