/* What every kernel uses. */
#define INFINITE FLOAT_FROM_BITS(0x7f800000u)
#define NOT_A_NUMBER FLOAT_FROM_BITS(0x7fc00000u)

#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define EACH_LANE UNROLLED for (int lane = 0; lane < WIDTH; ++lane)
#define EACH_PACK UNROLLED for (int k = 0; k < PACKS; ++k)
#define EACH_WORD(pack, Word) UNROLLED for (int w = 0; w < (int)(sizeof(pack) / sizeof(Word)); ++w)

#define ALIGNED(pointer, Pack) ((size_t)(pointer) % (sizeof(Pack) < 16 ? sizeof(Pack) : 16) == 0)

/* These move one pack. They see `count`, the number of its lanes before the end, and `whole`,
   which says that all are and that dense operands are aligned. */
#define CLEAR_PACK(pack, Word) if (!whole) EACH_WORD(pack, Word) (pack).word[w] = ZERO(Word)
#define LOAD_PACK(pack, pointer, Word, is_vector)                                       \
    if (is_vector) {                                                                    \
        EACH_WORD(pack, Word) (pack).word[w] = ((const GLOBAL Word *)(pointer))[w];     \
    } else {                                                                            \
        EACH_LANE if (lane < count) (pack).lane[lane] = (pointer)[lane];                \
    }
#define STORE_PACK(pack, pointer, Word, is_vector)                                      \
    if (is_vector) {                                                                    \
        EACH_WORD(pack, Word) ((GLOBAL Word *)(pointer))[w] = (pack).word[w];           \
    } else {                                                                            \
        EACH_LANE if (lane < count) (pointer)[lane] = (pack).lane[lane];                \
    }
#define LOAD_DENSE(pack, pointer, Word) LOAD_PACK(pack, pointer, Word, whole)
#define STORE_DENSE(pack, pointer, Word) STORE_PACK(pack, pointer, Word, whole)
/* For a whole pack within one row of a strided operand, where each row has its own alignment. */
#define LOAD_ROW(pack, pointer, Word) LOAD_PACK(pack, pointer, Word, ALIGNED(pointer, Word))
#define STORE_ROW(pack, pointer, Word) STORE_PACK(pack, pointer, Word, ALIGNED(pointer, Word))
#define LOAD_REPEATED(pack, pointer) EACH_LANE (pack).lane[lane] = *(pointer)
#define STORE_REPEATED(pack, pointer) *(pointer) = (pack).lane[0]

/* Where one side is negligible the other is the answer, and CUDA's hypot could overflow. */
#define EXTREME_HYPOT(a, b) \
    (fabs(b) <= fabs(a) * 0x1p-28f ? fabs(a) : fabs(a) <= fabs(b) * 0x1p-28f ? fabs(b) : hypot(a, b))
/* Scaling takes half of hypot's time, and moderate squares need none. */
#define IS_MODERATE(square) ((square) > 0x1p-100f && (square) < 0x1p100f)
#define HYPOT(a, b) (IS_MODERATE((a) * (a) + (b) * (b)) ? sqrt((a) * (a) + (b) * (b)) : EXTREME_HYPOT(a, b))

INLINE float round_to_half(float value) { return widen_half(narrow_to_half(value)); }

/* Hides a value from NVIDIA's optimiser. */
INLINE u32 opaque(u32 value) {
#ifdef TAKES_PTX
    asm("" : "+r"(value));
#endif
    return value;
}

/* NVIDIA's assembler widens a 16-bit negation of -32768 to 32768, so it must never see both. */
INLINE i16 to_i16(u32 value) { return (i16)opaque(value); }
