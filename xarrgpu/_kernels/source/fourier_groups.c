/* A pass of a Fourier transform, compiled for its length. The lines stay in registers, and between
   two of Stockham's stages their real and then their imaginary parts go through local memory. */
BUTTERFLIES

#define TURNS(radix) ((LENGTH / (radix) + TEAM - 1) / TEAM)
/* In each turn a thread takes butterfly `j` of its line, whose values are `OWN(radix)`. */
#define EACH_TURN(radix) \
    EACH(turn, TURNS(radix)) if (LENGTH / (radix) % TEAM == 0 || J < LENGTH / (radix))
#define J (member + turn * TEAM)
#define OWN(radix) (v + turn * (radix))
#define EACH_VALUE(radix) EACH_TURN(radix) EACH(r, radix)
/* The element that a value is before a stage, and after the last. */
#define ELEMENT(radix) (J + r * (LENGTH / (radix)))

/* Multiplies value `r` by ROOT(first + r * step), in two factors so that fewer roots are needed. */
#define ROW(radix) ((radix) <= 5 ? (radix) : (radix) <= 9 ? 3 : 4)
#define TWIDDLE(radix, ROOT, has_first, first, step)                                    \
    EACH(low, ROW(radix)) if (has_first || low) {                                       \
        const Complex w = ROOT((first) + low * (step));                                 \
        EACH(r, radix) if (r % ROW(radix) == low) OWN(radix)[r] = times(OWN(radix)[r], w); \
    }                                                                                   \
    EACH(high, ((radix) + ROW(radix) - 1) / ROW(radix)) if (high) {                     \
        const Complex w = ROOT(high * ROW(radix) * (step));                             \
        EACH(r, radix) if (r / ROW(radix) == high) OWN(radix)[r] = times(OWN(radix)[r], w); \
    }
#define INNER_ROOT(p) root(p, LENGTH, STEP)
#define OUTER_ROOT(p) outer_root(c, p)

#define FIRST_STAGE(radix)                                                              \
    EACH_VALUE(radix) OWN(radix)[r] = load(c, line, ELEMENT(radix));                    \
    EACH_TURN(radix) {                                                                  \
        if (IS_LATER) { TWIDDLE(radix, OUTER_ROOT, 1, line.phase * J, line.phase * (LENGTH / radix)) } \
        butterfly_##radix(OWN(radix));                                                  \
    }

#define SEAT(is_across) own = lines + TEAM_OF(is_across) * PITCH, member = MEMBER_OF(is_across)

/* The stages so far have made rows of `done` elements. A gap after each spreads them over the banks.
   Threads sit as suits the source in the first stage, and as suits the target in the others. */
#define EXCHANGE(part, before, done, gap, radix)                                        \
    SEAT(done == before ? SOURCE_IS_ACROSS : TARGET_IS_ACROSS);                         \
    EACH_VALUE(before) {                                                                \
        const u32 earlier = done / before;                                              \
        own[J / earlier * (done + gap) + J % earlier + r * earlier] = OWN(before)[r].part; \
    }                                                                                   \
    BARRIER();                                                                          \
    SEAT(TARGET_IS_ACROSS);                                                             \
    EACH_VALUE(radix)                                                                   \
        OWN(radix)[r].part = own[J + J / done * gap + r * (LENGTH / radix / done * (done + gap))];

#define NEXT_STAGE(before, done, gap, radix)                                            \
    if (done > before) BARRIER();                                                       \
    EXCHANGE(re, before, done, gap, radix)                                              \
    BARRIER();                                                                          \
    EXCHANGE(im, before, done, gap, radix)                                              \
    EACH_TURN(radix) {                                                                  \
        TWIDDLE(radix, INNER_ROOT, 0, 0, J % done * (LENGTH / done / radix))            \
        butterfly_##radix(OWN(radix));                                                  \
    }

CROWDED_KERNEL(2) run(PARAMETERS) {
    OPEN_CONTEXT;
    SHARED REAL lines[TEAMS * PITCH];
    SHARED_POINTER REAL *own;
    u32 member;
    Complex v[HELD];
    SEAT(SOURCE_IS_ACROSS);
    Line line = locate(c, (count_t)GROUP * TEAMS + TEAM_OF(SOURCE_IS_ACROSS));
    STAGES
    line = locate(c, (count_t)GROUP * TEAMS + TEAM_OF(TARGET_IS_ACROSS));

#if TARGET_KIND == KIND_PAIRED
#define OPPOSITE(e) ((e) ? LENGTH - (e) : 0)
    REAL opposites[HELD];
    BARRIER();
    EACH_VALUE(LAST) own[ELEMENT(LAST)] = OWN(LAST)[r].re;
    BARRIER();
    EACH_VALUE(LAST) opposites[turn * LAST + r] = own[OPPOSITE(ELEMENT(LAST))];
    BARRIER();
    EACH_VALUE(LAST) own[ELEMENT(LAST)] = OWN(LAST)[r].im;
    BARRIER();
    if (member == 0) store(c, line, LENGTH, complex_of(2 * (v[0].re - v[0].im), 0));
    EACH_VALUE(LAST) {
        const int e = ELEMENT(LAST);
        const Complex opposite = complex_of(opposites[turn * LAST + r], own[OPPOSITE(e)]);
        store(c, line, e, untangle(c, complex_of(OWN(LAST)[r].re, own[e]), opposite, e));
    }
#else
    EACH_VALUE(LAST) OWN(LAST)[r] = with_factor(c, line, ELEMENT(LAST), OWN(LAST)[r]);
    EACH_VALUE(LAST) store(c, line, ELEMENT(LAST), OWN(LAST)[r]);
#endif
}
