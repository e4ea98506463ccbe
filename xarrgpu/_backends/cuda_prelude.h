/* The portable kernel vocabulary, in CUDA C++. */
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void __launch_bounds__(GROUP_SIZE)
/* The same, held to few enough registers for `groups` groups to share a compute unit. */
#define CROWDED_KERNEL(groups) extern "C" __global__ void __launch_bounds__(GROUP_SIZE, groups)
#define INLINE static __device__ __forceinline__
#define OUTLINED static __device__ __noinline__
#define TAKES_PTX
#define NVIDIA_ARCHITECTURE (__CUDA_ARCH__ / 10)
#define GLOBAL
#define SHARED __shared__
#define SHARED_POINTER
#define THREAD ((int)threadIdx.x)
#define GROUP ((i64)blockIdx.x)
#define BARRIER() __syncthreads()
#define GLOBAL_BARRIER() __syncthreads()
#define ATOMIC_ADD(word, value) atomicAdd((u32 *)(word), value)
#define ATOMIC_MAX(word, value) atomicMax((u32 *)(word), value)
#define ATOMIC_ADD_FLOAT_32 atomicAdd
#if NVIDIA_ARCHITECTURE >= 60
#define ATOMIC_ADD_FLOAT_64 atomicAdd
#endif
#define SHARED_INCREMENT(counter) atomicAdd(counter, 1)
#define SHARED_ADD(word, value) atomicAdd((u32 *)(word), value)
#define SHARED_SWAP_IF_32 SWAP_IF_32
#define SHARED_SWAP_IF_64 SWAP_IF_64
#define SWAP_IF_32(word, expected, next) atomicCAS((u32 *)(word), expected, next)
#define SWAP_IF_64(word, expected, next) atomicCAS((u64 *)(word), expected, next)
#define PREFETCH(pointer) asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer))
#define POPCOUNT(bits) __popc(bits)
#define HIGH_PRODUCT_32(a, b) __umulhi(a, b)
#define HIGH_PRODUCT_64(a, b) __umul64hi(a, b)
#define ZERO(Type) Type{}
#define FLOAT_FROM_BITS(bits) __uint_as_float(bits)

/* Pointers travel inside the argument struct. */
typedef char *Place;
#define BUFFER(k)
#define ADDRESS(k) (arguments.place[k])

/* These two turn every NaN into the same one. */
INLINE float widen_half(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE u16 narrow_to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

/* A NaN keeps its sign and payload, so a float16 that is only moved keeps its bits. */
INLINE float half_to_float(u16 bits) {
    const float value = widen_half(bits);
    return value == value ? value : __uint_as_float((u32)(i16)bits << 13 | 0x7f800000u);
}

INLINE u16 float_to_half(float value) {
    const u32 bits = __float_as_uint(value);
    const u16 nan = (bits >> 16 & 0xfc00u) | max(bits >> 13 & 0x3ffu, 1u);
    return value == value ? narrow_to_half(value) : nan;
}
