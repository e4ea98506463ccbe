/* The samplers of random.h, in double precision. */
#define DOUBLE_NAME(name) random_##name##_f64
#define DOUBLE_NUMBER(x) x
DEFINE_SAMPLERS(double, DOUBLE_NAME, DOUBLE_NUMBER)
