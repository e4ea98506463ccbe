/* A pass of a Fourier transform, for any length that fits local memory: Stockham's stages go back
   and forth between two buffers. One kernel serves all lengths, and all kinds of sides. */
BUTTERFLIES

#define LANE_OF(part, lane) ((SHARED_POINTER REAL *)&(part))[lane]
#define EACH_LINE ROLLED for (int lane = 0; lane < LANES; ++lane)

/* Half of the roots are kept. The others are their conjugates. */
INLINE Complex look_up(const SHARED_POINTER Complex *roots, int p, int length) {
    const Complex w = roots[2 * p > length ? length - p : p];
    return complex_of(w.re, 2 * p > length ? -w.im : w.im);
}

#define STAGE(RADIX)                                                                        \
    for (int j = member; j < span; j += team) {                                             \
        const int k = j % done;                                                             \
        Values v[RADIX];                                                                    \
        EACH(r, RADIX) {                                                                    \
            v[r] = from[j + r * span];                                                      \
            if (r && done > 1) v[r] = each_times(v[r], look_up(roots, r * k * left, length)); \
        }                                                                                   \
        butterfly_##RADIX(v);                                                               \
        EACH(r, RADIX) to[(j - k) * RADIX + k + r * done] = v[r];                           \
    }

KERNEL run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED Values buffers[2 * CAPACITY];
    SHARED Complex roots[CAPACITY / 2 + 1];
    const int length = LENGTH, team = TEAM, pitch = PITCH;
    for (int p = THREAD; 2 * p <= length; p += GROUP_SIZE)
        roots[p] = root(p, length, unpack(c->arguments.step));

    const count_t first = (count_t)GROUP * TEAMS * LANES;
    const int slot = TEAM_OF(SOURCE_IS_ACROSS), member = MEMBER_OF(SOURCE_IS_ACROSS);
    Line lines[LANES];
    EACH_LINE lines[lane] = locate(c, first + slot + lane);
    for (int e = member; e < length; e += team) EACH_LINE {
        Complex z = load(c, lines[lane], e);
        if (IS_LATER) z = times(z, outer_root(c, e * lines[lane].phase));
        LANE_OF(buffers[slot * pitch + e].re, lane) = z.re;
        LANE_OF(buffers[slot * pitch + e].im, lane) = z.im;
    }
    BARRIER();

    int side = 0, done = 1;
    for (i64 radices = c->arguments.radices; radices; radices >>= RADIX_BITS) {
        const int radix = radices & ((1 << RADIX_BITS) - 1), span = length / radix, left = span / done;
        const SHARED_POINTER Values *from = buffers + side + slot * pitch;
        side = CAPACITY - side;
        SHARED_POINTER Values *to = buffers + side + slot * pitch;
        if (radix == 4) STAGE(4)
        else if (radix == 2) STAGE(2)
        else if (radix == 3) STAGE(3)
        else if (radix == 5) STAGE(5)
        else for (int i = member; i < length; i += team) {
            /* Each result of a larger prime is a plain sum. */
            const int j = i % span, r = i / span, k = j % done, step = k * left + r * span;
            Values sum = from[j];
            for (int at = j + span, p = step; at < length; at += span) {
                const Values term = each_times(from[at], look_up(roots, p, length));
                sum.re += term.re;
                sum.im += term.im;
                p += p + step < length ? step : step - length;
            }
            to[(j - k) * radix + k + r * done] = sum;
        }
        done *= radix;
        BARRIER();
    }

    SHARED_POINTER Values *results = buffers + side + TEAM_OF(TARGET_IS_ACROSS) * pitch;
    EACH_LINE lines[lane] = locate(c, first + TEAM_OF(TARGET_IS_ACROSS) + lane);
    const int is_paired = TARGET_KIND == KIND_PAIRED;
    for (int e = MEMBER_OF(TARGET_IS_ACROSS); e < length + is_paired; e += team) EACH_LINE {
        const int own = e < length ? e : 0, opposite = e ? length - e : 0;
        Complex z = complex_of(LANE_OF(results[own].re, lane), LANE_OF(results[own].im, lane));
        if (is_paired) {
            const REAL re = LANE_OF(results[opposite].re, lane);
            z = untangle(c, z, complex_of(re, LANE_OF(results[opposite].im, lane)), e);
        }
        store(c, lines[lane], e, with_factor(c, lines[lane], e, z));
    }
}
