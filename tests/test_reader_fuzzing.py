"""Whatever the text, a kernel's signature is read rightly or refused in clear words.

For a long run: pytest tests/test_reader_fuzzing.py --fuzz-operations 100000 --fuzz-seed 1
"""

import contextlib
import random
import re
import tracemalloc

import pytest
from cuda_compiler import compile_text, describe
from random_sources import Author, differences
from seeding import seeds

import xarrgpu as xg
from xarrgpu._modules.opencl_additions import additions
from xarrgpu._modules.reading import integers, preprocessor
from xarrgpu._modules.reading.integers import evaluate
from xarrgpu._modules.reading.namespaces import Namespace
from xarrgpu._modules.reading.tokens import nested, tokens_of

DIALECTS = ["cuda", "opencl"]
SIGNS = "+ - * & | ^ < <= > >= == != && ||"
STRINGS = "#define TEXT(...) #__VA_ARGS__\n#define EXPANDED(...) TEXT(__VA_ARGS__)\n"


def written(seed, dialect, folder):
    """Return a random module, and its kernels' parameters."""
    author = Author(seed, dialect)
    text = author.source()
    for name, header in author.headers.items():
        (folder / name).write_text(header)
    return xg.Module(**{dialect: text}, include_dirs=folder), author.kernels


def assert_right(signatures, kernels, seed):
    assert set(signatures) == set(kernels), f"seed {seed}"
    for name, parameters in kernels.items():
        assert not list(differences(signatures[name], parameters)), f"seed {seed}, {name}"


def assert_read(seed, dialect, folder):
    module, kernels = written(seed, dialect, folder)
    read = module._readings[dialect]
    assert not isinstance(read, str), f"seed {seed}"
    assert_right({name: read.signature(name) for name in read.kernels}, kernels, seed)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_valid_sources_are_read(dialect, tmp_path, pytestconfig):
    for seed in seeds(pytestconfig, 30, 20):
        assert_read(seed, dialect, tmp_path)


def test_a_misreading_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(Namespace, "use", lambda self, other: None)
    with pytest.raises(AssertionError, match="seed"):
        any(assert_read(seed, "cuda", tmp_path) for seed in range(100))


def test_nvrtc_agrees(tmp_path, pytestconfig):
    for seed in seeds(pytestconfig, 4, 500):
        module, kernels = written(seed, "cuda", tmp_path)
        described = describe(module).kernels
        assert_right({name: each.signature for name, each in described.items()}, kernels, seed)


@pytest.mark.only("opencl", "cuda")
@pytest.mark.filterwarnings("ignore:Non-empty compiler output")
def test_the_devices_compiler_agrees(device, tmp_path, pytestconfig):
    """OpenCL's compiler is given each signature as a prototype, and refuses one that differs."""
    for seed in seeds(pytestconfig, 2, 500):
        module, kernels = written(seed, device.backend, tmp_path)
        signatures = {name: module._entry(device._runtime, name).signature for name in module}
        assert_right(signatures, kernels, seed)
        module._unload(device._runtime)


def values_in(text):
    """Return the bytes of each variable `value0`, `value1` and so on, as NVRTC compiles them."""
    ptx = compile_text(["-w"], text)[0].decode()
    found = re.findall(r"\.b8 value(\d+)\[(\d+)\](?: = \{(.*?)\})?;", ptx)
    return {
        int(n): bytes(map(int, re.findall(r"\d+", listed))).ljust(int(size), b"\0")
        for n, size, listed in found
    }


def integer_expression(chance, depth=4):
    if not depth or chance.random() < 0.15:
        number = chance.choice([0, 1, 2, 7, 255, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1])
        digits = chance.choice([f"{number}", f"{number}", f"{number:#x}", f"0{number:o}"])
        # In an `#if`, NVRTC alone takes 0x80000000 to be unsigned.
        digits = str(number) if number.bit_length() == 32 else digits
        return digits + chance.choice(["", "", "", "u", "L", "ul", "LL", "ULL"])
    forms = [f"{{}} {sign} {{}}" for sign in SIGNS.split()]
    forms += ["({})"] * 4 + ["- {}", "~{}", "!{}", "{} ? {} : {}", "{} / 7", "{} % -3", "{} / 5u"]
    # A shift by all the bits is undefined, and in an `#if` NVRTC shifts a bool in 32 of them.
    forms += ["(({}) + 0 << (({}) & 31))", "(({}) + 0 >> (({}) & 31))"]
    form = chance.choice(forms)
    return form.format(*(integer_expression(chance, depth - 1) for _ in range(form.count("{}"))))


def overflows(case):
    """That is undefined, and NVRTC's later releases refuse it."""
    wrapped, found = integers._Type.wrapped, []

    def noting(own, value):
        found.append(not own.is_unsigned and wrapped(own, value) != value)
        return wrapped(own, value)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(integers._Type, "wrapped", noting)
        for bits in (32, 64):
            evaluate(nested(tokens_of(case)), bits)
    return any(found)


def test_integers_are_evaluated_as_by_nvrtc(pytestconfig):
    for seed in seeds(pytestconfig, 1, 2000):
        chance, text, cases = random.Random(seed), "", []
        for n in range(400):
            while overflows(case := integer_expression(chance)):
                pass
            plain, in_if = (evaluate(nested(tokens_of(case)), bits) for bits in (32, 64))
            cases.append(case)
            text += (
                f"#if ({case}) + 0ull == {in_if % 2**64}ull && (({case}) < 0) == {int(in_if < 0)}\n"
            )
            text += f"__device__ char value{n}[] = {{({case}) + 0ull == {plain % 2**64}ull, "
            text += f"(({case}) < 0) == {int(plain < 0)}}};\n#endif\n"
        values = values_in(text)
        assert [case for n, case in enumerate(cases) if values.get(n) != b"\1\1"] == []


def macros_and_use(chance):
    """Every macro takes any number of arguments, so that all of these are valid."""

    def words(own, depth):
        stock = ["A", "B", "F", "G", "H", "1", "+", "y", *own]
        parts = []
        for _ in range(chance.choice([0, 1, 1, 2, 3])):
            parts.append(chance.choice(stock))
            if depth and chance.random() < 0.5:
                parts.append(f"({', '.join(words(own, depth - 1) for _ in range(3))})")
        return " ".join(parts)

    lines = [f"#define {name} {words([], 1)}" for name in "AB"]
    for name in "FGH":
        own = ["a", "a", "b", "__VA_ARGS__", "#a", "A_ ## y"]
        lines.append(f"#define {name}(a, b, ...) {words(own, 1)}")
    return "\n".join([*lines, "#define A_y B", ""]), words([], 2) + " " + words([], 2)


def test_macros_expand_as_in_nvrtc(pytestconfig):
    for seed in seeds(pytestconfig, 1, 2000):
        chance = random.Random(seed)
        cases = [macros_and_use(chance) for _ in range(300)]
        text, expected = STRINGS, []
        for n, (macros, use) in enumerate(cases):
            reader = preprocessor.Preprocessor([])
            reader.run(f"{STRINGS}{macros}EXPANDED({use})")
            expected.append(re.sub(r'[\s\\"]', "", "".join(reader.tokens)))
            text += f"{macros}__device__ char value{n}[] = EXPANDED({use});\n"
            text += "".join(f"#undef {name}\n" for name in "ABFGH")
        values = values_in(text)
        for n, case in enumerate(cases):
            assert expected[n] == re.sub(r'[\s\\"\0]', "", values[n].decode()), case


MARKS = '( ) [ ] { } < > >> , ; : :: = * & # ## ... \\ \' " /* // R"( $ @ é \0 \udc80 \r {} {0}'
WORDS = """
    struct enum union class typedef using namespace template typename extern inline operator final
    void long double const __constant__ __global__ kernel complex __attribute__ alignas _Pragma
    __VA_ARGS__ defined 0 -1 1e9 08 0x ~0ull 1<<62
"""
DIRECTIVES = "if ifdef elif else endif define undef include pragma"
ODD_WORDS = [
    *MARKS.split(" "),
    *WORDS.split(),
    *[f"\n#{d} " for d in DIRECTIVES.split()],
    "9" * 5000,
]


def damaged(chance, text):
    words = re.findall(r"\w+|\s+|.", text)
    if chance.random() < 0.3:
        # Mostly balanced, since the first look at a text refuses any other.
        stock = [each for each in ODD_WORDS if re.fullmatch(r"[\w<>,;:=*]{1,20}", each)] + ["A"] * 5

        def soup(depth):
            brackets = ["({})", "[{}]", "{{{}}}", "<{}>", "; kernel __global__ void k({}) {{}}"]
            return " ".join(
                chance.choice(brackets).format(soup(depth - 1))
                if depth and chance.random() < 0.3
                else chance.choice(stock)
                for _ in range(chance.randrange(7))
            )

        return "".join(soup(2) + ";" for _ in range(9))
    for _ in range(chance.choice([1, 2, 5])):
        at, other = chance.randrange(len(words)), chance.randrange(len(words))
        words[at : at + chance.choice([0, 1, 1, 3])] = chance.choice(
            [[], [" ", chance.choice(ODD_WORDS), " "], words[other : other + chance.choice([1, 9])]]
        )
    return "".join(words)


def outcomes(module, dialect):
    """Yield the reason for each refusal, and None for each signature that is read."""
    read = module._readings[dialect]
    if isinstance(read, str):
        yield read
        return
    for name in read.kernels:
        for signature in map(read.signature, (name, f"{name}<float *, 2>")):
            additions({name: signature})
            # A launch compares and hashes its dtypes.
            hash(signature)
            yield signature.problem


@pytest.mark.parametrize("dialect", DIALECTS)
def test_damaged_sources_are_read_or_refused(dialect, tmp_path, pytestconfig):
    reasons = set()
    for seed in seeds(pytestconfig, 12, 100):
        chance, text = (
            random.Random(seed),
            written(seed, dialect, tmp_path)[0]._sources[dialect].text,
        )
        for _ in range(10):
            module = xg.Module(**{dialect: damaged(chance, text) + "\n"}, include_dirs=tmp_path)
            reasons.update(outcomes(module, dialect))
    assert None in reasons
    assert len(reasons) > 20
    assert all(" " in reason and len(reason) < 600 for reason in reasons - {None})


@pytest.mark.main_devices
@pytest.mark.filterwarnings("ignore:Non-empty compiler output")
def test_a_damaged_module_raises_only_what_is_documented(device, tmp_path, pytestconfig):
    dialect = "opencl" if device.backend == "cpu" else device.backend
    for seed in seeds(pytestconfig, 2, 500):
        whole, kernels = written(seed, dialect, tmp_path)
        text = damaged(random.Random(seed), whole._sources[dialect].text) + "\n"
        versions = dict.fromkeys(kernels, print)
        module = xg.Module(**{dialect: text}, python=versions, include_dirs=tmp_path)
        with contextlib.suppress(xg.CompileError):
            for name in module:
                with pytest.raises(TypeError, match=r"cannot be called|no parameter named"):
                    module[name](no_such_parameter=0)
            module._unload(device._runtime)


def chain(form, count, last=""):
    return "".join(form.format(n=n, next=n + 1) + "\n" for n in range(count)) + last


# Read naively, each takes time or memory that is exponential or quadratic in its length.
EXTREMES = {
    "brackets": ("#if " + "(" * 999 + "1" + ")" * 999 + "\n#endif", "nested too deeply"),
    "namespaces": ("namespace a {" * 1500 + "}" * 1500, "nested too deeply"),
    "paths": ("namespace " + "a::" * 9999 + "a {}", "nested too deeply"),
    "arguments": ("#define F(x) x\n" + "F(" * 3000 + ")" * 3000, "too much text"),
    "macros": (chain("#define A{n} A{next} A{next}", 60, "A0"), "too much text"),
    "empty macros": (chain("#define A{n} A{next} A{next}", 60, "#define A60\nA0"), "too much text"),
    "uses": (chain("#define A{n} A{next} A{next}", 10, "A0\n#\n" * 99), "too much text"),
    "long chain": (chain("#define A{n} A{next}", 2000, "A0"), None),
    "pasting": (
        "#define D(x) x##x\n#define E(x) D(x)\n" + "E(" * 60 + "x" + ")" * 60,
        "too much text",
    ),
    "strings": (
        "#define S(x) #x #x\n#define E(x) S(x)\n" + "E(" * 60 + "x" + ")" * 60,
        "too much text",
    ),
    "long names": ("#define A " + "x" * 9999 + "\n" + "A " * 999, "too much text"),
    "includes": ('#include "0.h"', "too much text"),
    "comments": ("/* " * 50_000, "never closed"),
    "raw strings": ('R"( ' * 50_000, "never closed"),
    "quotes": ('"\\' * 100_000, None),
    "digits": ("#if " + "9" * 9999 + "\n#endif", "cannot be evaluated"),
    "shifts": ("#if 1" + " << 63" * 500 + "\n#endif", None),
    "braces": ("a {} " * 2000 + ";", None),
    "long declaration": ("typedef " + "a " * 5000 + ";", None),
    "wide structs": (
        "struct S0 { char a; };"
        + chain("struct S{next} {{ S{n} a, b; }};", 28, "__global__ void q(S28 s) {}"),
        "layout of `S28`",
    ),
    "deep structs": (
        "struct S0 { char a; };"
        + chain("struct S{next} {{ S{n} a; }};", 200, "__global__ void q(S200 s) {}"),
        "layout of `S200`",
    ),
    "deep arrays": (
        "typedef int A0;" + chain("typedef A{n} A{next}[1];", 200, "__global__ void q(A200 a) {}"),
        "nested too deeply",
    ),
    "using": (
        "namespace a { typedef int T;" + chain("namespace b{n} {{ using namespace a; }}", 60, "}"),
        None,
    ),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_extreme_sources_end_in_little_memory(name, tmp_path, monkeypatch):
    monkeypatch.setattr(preprocessor, "_MOST_STEPS", 10_000)
    for n in range(40):
        (tmp_path / f"{n}.h").write_text(f'#include "{n + 1}.h"\n' * 2 * (n < 39))
    text, reason = EXTREMES[name]
    module = xg.Module(cuda=f"__global__ void k() {{}}\n{text}", include_dirs=tmp_path)
    tracemalloc.start()
    try:
        reasons = [each for each in outcomes(module, "cuda") if each and "no template" not in each]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [reason in each for each in reasons] == [True] * bool(reason), reasons
    assert peak < 50 << 20
