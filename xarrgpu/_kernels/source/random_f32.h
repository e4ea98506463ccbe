/* The samplers of random.h, in single precision. */
#define SINGLE_NAME(name) random_##name##_f32
#define SINGLE_NUMBER(x) x##f
DEFINE_SAMPLERS(float, SINGLE_NAME, SINGLE_NUMBER)
