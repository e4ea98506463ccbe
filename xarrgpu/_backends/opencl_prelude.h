/* The portable kernel vocabulary, in OpenCL C 1.2. */
#pragma OPENCL FP_CONTRACT OFF

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;

#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define INLINE static inline __attribute__((always_inline))
#define GLOBAL __global
#define SHARED __local
#define SHARED_POINTER __local
#define THREAD ((int)get_local_id(0))
#define GROUP ((i64)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define TAKE_TICKET(counter) atomic_inc((volatile __global u32 *)(counter))
#define ZERO(Type) ((Type)(0))
#define FLOAT_FROM_BITS(bits) as_float(bits)

/* Buffers are arguments of their own, and the argument struct holds the offsets into them. */
typedef i64 Place;
#define BUFFER(k) __global char *buffer##k,
#define ADDRESS(k) (buffer##k + arguments.place[k])

INLINE float half_to_float(u16 bits) { return vload_half(0, (const __private half *)&bits); }

INLINE u16 float_to_half(float value) {
    u16 bits;
    vstore_half_rte(value, 0, (__private half *)&bits);
    return bits;
}
