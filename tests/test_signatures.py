"""Signatures are read rightly or refused, and the compilers agree."""

import numpy as np
import pytest
from cuda_compiler import describe

import xarrgpu as xg
from xarrgpu._modules.reading.preprocessor import Preprocessor
from xarrgpu._modules.reading.tokens import UnreadableError, tokens_of
from xarrgpu._modules.signature import Kind

CUDA = r"""
// __global__ void commented(int *x) {}
/* __global__ void also_commented(
       int *x) {} */
__device__ const char *text = "__global__ void quoted(int *x) {} // }";
#if 0
__global__ void skipped(int *x) {} it's not even C
#endif
#if defined(WIDE) && WIDE > 1
typedef double real;
#elif !defined WIDE
typedef int real;
#else
typedef float real;
#endif
typedef real *reals;
typedef const real *inputs;
using index_t = unsigned long long;
typedef index_t count_t, *counts_t;
#define CAT(a, b) a##b
#define VECTOR(type, n) CAT(type, n)
#define KERNEL(name, ...) extern "C" __global__ void made_##name(__VA_ARGS__)
struct Ray { float3 origin; char hit; double weights[2]; };
struct Odd { int bits : 3; __device__ int get() const { return bits; } };
enum Mode { FAST, SLOW };
enum class Small : char { A };
struct __half { unsigned short bits; };
namespace thrust { template <class T> struct complex { T re, im; }; }
__device__ float helper(float x) { return x; }

__global__ void constness(const float *a, float const *b, float *const c, const reals d, inputs e);
__global__ void constness(const float *a, float const *b, float *const c, const reals d,
                          inputs e) {}
extern "C" {
__global__ void __launch_bounds__(128, 2) decorated(
    const float *__restrict__ a /* int *b, */, volatile int *b, [[maybe_unused]] const int n) {}
void __global__ arrays(float x[], const short y[][4], int (*z)[2], double) {}
}
KERNEL(by_macro, VECTOR(float, 4) *v, VECTOR(int, 3) w) {}
__global__ void integers(size_t a, long b, unsigned c, long unsigned int d, signed char e,
                         count_t f, counts_t g, bool h) {}
__global__ void others(void *a, const void *b, __half *c, thrust::complex<double> d, Mode e) {}
__global__ void structs(Ray ray, const struct Ray *rays, Odd *odd, Small small) {}
__global__ void nothing(void) {}
namespace outer { typedef short real; namespace inner {
__global__ void nested(real *x, ::real y = 1) {} } }
namespace { __global__ void hidden(real x) {} }
static __global__ void kept(real x) {}

template <typename T, int N> __global__ void generic(const T *x, T y) {}
template <class T> struct Twice { typedef double type; };
__global__ void computed(Twice<float>::type *x, decltype(1.0f) y) {}
__global__ void twice(int x) {}
__global__ void twice(float x) {}
__global__ void indirect(float **x) {}

__constant__ float weights[2 * 2], gain;
__constant__ int table[2] = {1, 2};
__noinline__ __device__ float weight(int n) { return weights[table[n]]; }
__global__ void weighted(float *x) { x[0] = weight(threadIdx.x); }
__global__ void tiled(float *x) { extern __shared__ float tile[]; x[0] = tile[1] * gain; }
"""

CUDA_SIGNATURES = {
    "constness": "a: const f4*, b: const f4*, c: f4*, d: f8*, e: const f8*",
    "decorated": "a: const f4*, b: i4*, n: i4",
    "arrays": "x: f4*, y: const i2*, z: i4*, : f8",
    "made_by_macro": "v: f4x4*, w: i4x3",
    "integers": "a: u8, b: i8, c: u4, d: u8, e: i1, f: u8, g: u8*, h: b1",
    "others": "a: void*, b: const void*, c: f2*, d: c16, e: i4",
    "structs": "ray: V32, rays: const V32*, odd: Odd*, small: i1",
    "nothing": "",
    "outer::inner::nested": "x: i2*, y: f8",
    "hidden": "x: f8",
    "kept": "x: f8",
    "weighted": "x: f4*",
    "tiled": "x: f4*",
}

OPENCL = r"""
// __kernel void commented(__global int *x) {}
#ifdef cl_khr_byte_addressable_store
#define GLOBAL __global
#else
#define GLOBAL global
#endif
typedef float real;
typedef real real3 __attribute__((ext_vector_type(3)));
typedef GLOBAL const real *inputs;
typedef struct { float3 origin; char hit; } Ray;
typedef struct Pair Pair;
struct Pair { int a, b; };
typedef enum { FAST, SLOW } Mode;
#define FILL(type) kernel void fill_##type(GLOBAL type *x, type value) {}
FILL(uchar) FILL(long)
kernel void spaces(inputs a, GLOBAL real *const restrict b, constant int *c, local float *d);
kernel void spaces(inputs a, GLOBAL real *const restrict b, constant int *c, local float *d) {}
__kernel __attribute__((reqd_work_group_size(4, 2 * 1, 1))) void fixed(
    volatile GLOBAL unsigned *a, GLOBAL short b[], GLOBAL const float (*c)[4], private ulong n) {}
kernel void vectors(GLOBAL float3 *a, int8 b, GLOBAL half *c, GLOBAL void *d) {}
kernel void structs(Ray ray, GLOBAL const struct Pair *pairs, Mode mode, Pair pair) {}
kernel void attributed(GLOBAL real3 *x) {}
kernel void pictured(read_only image2d_t image) {}
"""

OPENCL_SIGNATURES = {
    "fill_uchar": "x: u1*, value: u1",
    "fill_long": "x: i8*, value: i8",
    "spaces": "a: const f4*, b: f4*, c: constant i4*, d: local f4*",
    "fixed": "a: u4*, b: i2*, c: const f4*, n: u8",
    "vectors": "a: f4x3*, b: i4x8, c: f2*, d: void*",
    "structs": "ray: V32, pairs: const V8*, mode: i4, pair: V8",
}


def brief(signature):
    assert signature.problem is None

    def shown(parameter):
        element, kind = parameter.element, parameter.kind
        text = element.name if element.dtype is None else element.dtype.str[1:]
        text += f"x{element.lanes}" * (element.lanes > 1) + "*" * (kind is not Kind.VALUE)
        if kind is Kind.POINTER:
            return text if parameter.is_written else f"const {text}"
        return text if kind is Kind.VALUE else f"{kind.name.lower()} {text}"

    return ", ".join(f"{each.name}: {shown(each)}" for each in signature.parameters)


@pytest.fixture(scope="module")
def cuda():
    return xg.Module(CUDA, defines={"WIDE": 2})


@pytest.fixture(scope="module")
def compiled(cuda):
    return describe(cuda)


def read(module):
    (declarations,) = module._readings.values()
    return declarations


@pytest.mark.parametrize("name", CUDA_SIGNATURES)
def test_nvrtc_describes_cuda(compiled, name):
    assert brief(compiled.kernels[name].signature) == CUDA_SIGNATURES[name]


@pytest.mark.parametrize("name", CUDA_SIGNATURES)
def test_reading_agrees_with_nvrtc(compiled, name):
    # The text stands in for a header here, which no reader would be shown.
    text = CUDA.replace("struct __half { unsigned short bits; };", "")
    ours = read(xg.Module(text, defines={"WIDE": 2})).signature(name)
    assert brief(ours) == CUDA_SIGNATURES[name]
    for one, other in zip(ours.parameters, compiled.kernels[name].signature[0], strict=True):
        assert one.element.size in (0, other.element.size)


def test_both_list_the_same_kernels(cuda, compiled):
    expected = {*CUDA_SIGNATURES, "computed", "twice", "indirect"}
    assert set(compiled.kernels) == expected
    assert set(read(cuda).kernels) == expected | {"generic"}


def test_what_only_the_compiler_can_tell_is_refused_without_it(cuda, compiled):
    assert brief(compiled.kernels["computed"].signature) == "x: f8*, y: f4"
    assert "Twice<float>::type" in read(cuda).signature("computed").problem


@pytest.mark.parametrize(("name", "reason"), [("twice", "overloaded"), ("indirect", "to pointers")])
def test_what_cannot_be_called_says_why(cuda, compiled, name, reason):
    assert reason in compiled.kernels[name].signature.problem
    assert reason in read(cuda).signature(name).problem


def test_template_instances(cuda):
    name = "generic<unsigned short, 3>"
    assert brief(describe(cuda, name).kernels[name].signature) == "x: const u2*, y: u2"
    assert brief(read(cuda).signature(name)) == "x: const u2*, y: u2"
    assert "Name an instance" in read(cuda).signature("generic").problem


def test_constants_and_shared_memory_are_found_through_calls(cuda, compiled):
    capacities = {"weights": 4, "gain": 1}
    assert {n: symbol.capacity for n, (symbol, _) in compiled.symbols.items()} == capacities
    assert {n: symbol.capacity for n, symbol in read(cuda).symbols.items()} == capacities
    uses = {
        name: (set(kernel.symbols), kernel.uses_dynamic_memory)
        for name, kernel in compiled.kernels.items()
        if kernel.symbols or kernel.uses_dynamic_memory
    }
    assert uses == {"weighted": ({"weights"}, False), "tiled": ({"gain"}, True)}


def test_a_struct_has_the_layout_of_its_dialect(cuda):
    ours = read(cuda).signature("structs").parameters[0].element.dtype
    assert [ours.fields[name][1] for name in ours.names] == [0, 12, 16]
    padded = read(xg.Module(OPENCL)).signature("structs").parameters[0].element.dtype
    assert [padded.fields[name][1] for name in padded.names] == [0, 16]


@pytest.mark.parametrize("name", OPENCL_SIGNATURES)
def test_reading_opencl(name):
    assert brief(read(xg.Module(OPENCL)).signature(name)) == OPENCL_SIGNATURES[name]


@pytest.mark.only("opencl")
def test_the_opencl_compiler_agrees(device):
    module = xg.Module(OPENCL)
    assert set(module.kernels) == {*OPENCL_SIGNATURES, "attributed", "pictured"}
    for name, expected in OPENCL_SIGNATURES.items():
        assert brief(module._entry(device._runtime, name).signature) == expected
    assert module.fixed.max_group_size == module.fixed.preferred_group_size == 8
    with pytest.raises(ValueError, match=r"fixed cannot run in a group of \(8,\).*\(4, 2, 1\)"):
        module.fixed(*[xg.zeros(8, t) for t in ("u4", "i2", "f4")], 8, group=8)
    with pytest.raises(TypeError, match="an attribute may change the type `real3`"):
        module.attributed(xg.zeros((1, 4), "float32"))
    with pytest.raises(TypeError, match=r"pictured cannot be called.*read_only image2d_t"):
        module.pictured(0)


@pytest.mark.only("opencl")
def test_a_misreading_is_caught_by_the_compiler(device):
    module = xg.Module("""
        #ifdef FLT_MAX
        typedef int number;
        kernel void unseen(global int *x) {}
        #else
        typedef float number;
        #endif
        kernel void misread(global number *x) {}
    """)
    assert module.kernels == ("misread", "unseen")
    for name in module.kernels:
        with pytest.raises(TypeError, match=f"{name} cannot be called.*only the compiler defines"):
            module[name](xg.zeros(1, "float32"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#define A A + B\n#define B A\nA", "A + A"),
        ("#define F(x) x * G\n#define G(x) F(x)\nF(2)(9)", "2 * 9 * G"),
        ("#define F (x) x\nF(1)", "(x) x (1)"),
        ("#define F(x) x\nF + F\n(1)", "F + 1"),
        ("#define J(a, b) a ## b\n#define N 4\nJ(float, N) J(, x) J(y,)", "floatN x y"),
        ("#define V(a, ...) f(a, ## __VA_ARGS__)\nV(1) V(1, (2, 3), 4)", "f(1) f(1, (2, 3), 4)"),
        ("#define S(x) #x\nS(a)", '"a"'),
        ("#define A \\\n 1 /* a\n b */ 2\nA // A", "1 2"),
        ("#define A 1\nA\n#undef A\nA", "1 A"),
        ("#if 0\n#if 1\na\n#else\nb\n#endif\n#elif 1\nc\n#else\nd\n#endif", "c"),
        ("#if -7 / 2 == -3 && (1 << 4 | 010) == 0x18UL && !NONE ? 1 : 0\na\n#endif", "a"),
        ('R"x(a )" // b)x" c', 'R"x(a )" // b)x" c'),
    ],
)
def test_preprocessing(text, expected):
    preprocessor = Preprocessor([])
    preprocessor.run(text)
    assert preprocessor.tokens == tokens_of(expected)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("#if 1", "no #endif"),
        ("#endif", "no #if"),
        ("#if 1 +\n#endif", "cannot be evaluated"),
        ("#if __has_feature(x)\n#endif", "compiler's `__has_feature`"),
        ("#error no type", "no type"),
        ('#include "absent.h"', "absent.h"),
        ("#define F(a, b)\nF(1)", "2 arguments"),
    ],
)
def test_preprocessing_refuses_what_it_cannot_follow(text, reason):
    with pytest.raises(UnreadableError, match=reason):
        Preprocessor([]).run(text)


@pytest.mark.parametrize(
    ("text", "name", "reason"),
    [
        ("struct S { float a[1L << 40]; }; __global__ void k(S s) {}", "k", "layout of `S`"),
        ("template <int n = (1)> __global__ a {} __global__ void k(B b) {}", "k", "type `B`"),
        ("template <class T> __global__ void k(T x) {}", "k<(>", "never closed"),
        ("__global__ void k(long double) {}", "k", "no plain name"),
        ("__global__ void k(int __attribute__((vector_size(8))) x) {}", "k", "an attribute"),
        ("using V = int __attribute__((mode(QI))); __global__ void k(V x) {}", "k", "an attribute"),
        ("enum __attribute__((packed)) E {A}; __global__ void k(E e) {}", "k", "layout of `E`"),
        (
            "template <class T> struct complex { T x; }; __global__ void k(complex<float> z) {}",
            "k",
            "type `complex<float>`",
        ),
        (
            "typedef int T; namespace a { typedef decltype(1.0) T, U; __global__ void k(T x) {} }",
            "a::k",
            "type `decltype`",
        ),
    ],
)
def test_odd_declarations_spoil_only_their_kernel(text, name, reason):
    assert reason in read(xg.Module(text)).signature(name).problem


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        (
            "#define report 1\n#define Facts\n__global__ void (k)(int x) {} \0 // \udc80",
            "k",
            "x: i4",
        ),
        (
            "inline namespace v { typedef int T; } __global__ void k(T x, v::T y) {}",
            "k",
            "x: i4, y: i4",
        ),
        ("enum class E; enum class F : char; __global__ void k(E e, F f) {}", "k", "e: i4, f: i1"),
        (
            "typedef char A; template <class A, class B> __global__ void k(A a, B b) {}",
            "k<float, A>",
            "a: f4, b: i1",
        ),
    ],
)
def test_rare_declarations(text, name, expected):
    module = xg.Module(text)
    assert brief(read(module).signature(name)) == expected
    assert (
        brief(describe(module, name if "<" in name else None).kernels[name].signature) == expected
    )


def test_the_opencl_standard_is_followed():
    text = """
        #if __OPENCL_C_VERSION__ >= CL_VERSION_2_0
        kernel void k(volatile global atomic_uint *x) {}
        #else
        kernel void k(global int *x) {}
        #endif"""
    for options, expected in [(None, "x: i4*"), ("-cl-std=CL3.0", "x: u4*")]:
        assert brief(read(xg.Module(text, options=options)).signature("k")) == expected


def test_defines_and_options_reach_the_reader(tmp_path):
    (tmp_path / "types.h").write_text("#pragma once\ntypedef B b_type;\n")
    module = xg.Module(
        "#include <types.h>\n#include <math.h>\n__global__ void k(A a, b_type b, C c) {}",
        options=["-DA=float", "-D", "B=short", f"-I{tmp_path}"],
        defines={"C": np.uint64},
    )
    assert brief(read(module).signature("k")) == "a: f4, b: i2, c: u8"


@pytest.mark.parametrize(
    "given",
    [
        {"defines": {"A 1\n#define B": 7}},
        {"defines": {1: 7}},
        {"defines": {"A": "1 \\"}},
        {"defines": {"A": "1 /* open"}},
        {"options": ["-DA+B=1"]},
        {"options": ["-U"]},
    ],
)
def test_a_define_that_would_leave_its_line_is_refused(given):
    with pytest.raises(ValueError, match=r"not a macro's name|ends inside a comment"):
        xg.Module("kernel void k() {}", **given)


@pytest.mark.only("opencl")
def test_only_the_text_and_its_headers_decide_a_kernel(device, tmp_path, monkeypatch):
    text = "#ifndef V\n#define V 1\n#endif\nkernel void k(global int *x) { x[0] = V; }"

    def result(*sources, **options):
        return xg.Module(*sources, **options).k(np.zeros(1, "int32"))[0]

    (path := tmp_path / 'a"\n#define V 9\n#line 1 "b.cl').write_text(text)
    assert result(path, defines={"A": "1\r#define V 7"}) == 1
    monkeypatch.chdir(tmp_path)
    for value in (2, 3):
        (tmp_path / "own.h").write_text(f"#define V {value}\n")
        assert result(f"#include <own.h>\n{text}") == value


def test_a_header_that_an_option_includes_is_never_stale():
    source = xg.Module("__global__ void k() {}", options="--pre-include=a.h")._sources["cuda"]
    assert source.read({}).text != source.read({}).text


def test_a_name_shared_with_a_device_function_spoils_one_kernel_only():
    kernels = describe(
        xg.Module("__global__ void max(int *x) {} __global__ void k(int x) {}")
    ).kernels
    assert "overloaded" in kernels["max"].signature.problem
    assert brief(kernels["k"].signature) == "x: i4"


@pytest.mark.only("cpu")
def test_a_struct_is_filled_without_its_padding(device):
    seen = []
    module = xg.Module(
        "typedef struct { float3 at; float row[4]; } S; kernel void k(S s) {}",
        python={"k": seen.append},
    )
    module.k(((1, 2, 3), (4, 5, 6, 7)), size=1)
    xg.synchronize()
    assert seen[0].tobytes() == np.float32([1, 2, 3, 0, 4, 5, 6, 7]).tobytes()
    with pytest.raises(ValueError, match="field row takes 4 numbers"):
        module.k(((1, 2, 3), (4, 5, 6)), size=1)
