/* The portable kernel vocabulary, in OpenCL C 1.2. */
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;

#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define CROWDED_KERNEL(groups) KERNEL
#define INLINE static inline __attribute__((always_inline))
#define GLOBAL __global
#define SHARED __local
#define SHARED_POINTER __local
#define THREAD ((int)get_local_id(0))
/* A large grid takes several launches. Each has the number of its first group as its offset. */
#define GROUP ((i64)(get_global_offset(0) + get_group_id(0)))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
/* After this one, a group's threads also see each other's writes to global memory. */
#define GLOBAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ATOMIC_ADD(word, value) atomic_add((volatile __global u32 *)(word), value)
#define ATOMIC_MAX(word, value) atomic_max((volatile __global u32 *)(word), value)
#define SHARED_INCREMENT(counter) atomic_inc(counter)
#define SHARED_ADD(word, value) atomic_add((volatile __local u32 *)(word), value)
#define SHARED_SWAP_IF_32(word, expected, next) atomic_cmpxchg((volatile __local u32 *)(word), expected, next)
#define SHARED_SWAP_IF_64(word, expected, next) atom_cmpxchg((volatile __local u64 *)(word), expected, next)
#define SWAP_IF_32(word, expected, next) atomic_cmpxchg((volatile __global u32 *)(word), expected, next)
#define SWAP_IF_64(word, expected, next) atom_cmpxchg((volatile __global u64 *)(word), expected, next)
#ifdef __NV_CL_C_VERSION
/* NVIDIA's compiler ignores the standard's prefetch. */
#define PREFETCH(pointer) asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer))
#define ATOMIC_ADD_FLOAT_32(target, value) asm volatile("red.global.add.f32 [%0], %1;" ::"l"(target), "f"(value) : "memory")
#if NVIDIA_ARCHITECTURE >= 60
#define ATOMIC_ADD_FLOAT_64(target, value) asm volatile("red.global.add.f64 [%0], %1;" ::"l"(target), "d"(value) : "memory")
#endif
#define TAKES_PTX
#define OUTLINED static __attribute__((noinline))
#else
#define OUTLINED static
#define PREFETCH(pointer)
#endif
#define POPCOUNT(bits) popcount((u32)(bits))
#define HIGH_PRODUCT_32(a, b) (u32)((u64)(a) * (b) >> 32)
#define HIGH_PRODUCT_64(a, b) mul_hi(a, b)
#define ZERO(Type) ((Type)(0))
#define FLOAT_FROM_BITS(bits) as_float(bits)

/* Buffers are arguments of their own, and the argument struct holds the offsets into them. */
typedef i64 Place;
#define BUFFER(k) __global char *buffer##k,
#define ADDRESS(k) (buffer##k + arguments.place[k])

/* vstore_half needs a pointer, and on a private variable PoCL loses the store across a barrier. */
#define HALF_BIAS_GAP ((127u - 15u) << 23)
#define HALF_INFINITY 0x7c00u
#define HALF_SMALLEST_NORMAL 0x0400u

INLINE float half_to_float(u16 bits) {
    const u32 size = bits & 0x7fffu;
    const u32 widened = size < HALF_SMALLEST_NORMAL
        ? as_uint((float)size * 0x1p-24f)
        : (size << 13) + (size < HALF_INFINITY ? HALF_BIAS_GAP : 2 * HALF_BIAS_GAP);
    return as_float(widened | (u32)(bits & 0x8000u) << 16);
}

/* A NaN keeps its sign and payload, so a float16 that is only moved keeps its bits. */
INLINE u16 float_to_half(float value) {
    const float size = fabs(value);
    const u32 payload = as_uint(value) >> 13 & 0x3ffu;
    const u32 bits = as_uint(size), to_even = 0xfffu + (bits >> 13 & 1);
    const u32 narrowed = size < 0x1p-14f ? (u32)rint(size * 0x1p24f)
        : size < 65520.0f ? (bits - HALF_BIAS_GAP + to_even) >> 13
        : size == size ? HALF_INFINITY : HALF_INFINITY | max(payload, 1u);
    return (u16)(narrowed | (as_uint(value) >> 16 & 0x8000u));
}

/* These may change a NaN, which would save little here. */
#define widen_half half_to_float
#define narrow_to_half float_to_half
