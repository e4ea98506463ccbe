"""Whatever the function, a kernel computes what Python does, or is refused in clear words.

For a long run: pytest tests/test_translator_fuzzing.py --fuzz-operations 100000 --fuzz-seed 1
"""

import re

import numpy as np
import pytest
import typed_functions
from interpreter import Interpreted
from seeding import seeds
from typed_functions import define
from wild_functions import NAMES, Author, function

import xarrgpu as xg
from xarrgpu._translation import inputs, integers, writer

pytestmark = pytest.mark.filterwarnings(
    "ignore::SyntaxWarning", "ignore::numpy.exceptions.ComplexWarning", "ignore::DeprecationWarning"
)

# By the documented differences, these may give another type than Python's: the common type of
# several alternatives, or that of a narrow float.
OTHER_TYPES = re.compile(r"call_(math|cmath)_|_(min|max)\(|\]$")


def test_typed_functions_are_translated(pytestconfig):
    counts = list(map(typed_functions.check_translation, seeds(pytestconfig, 20, 100)))
    assert sum(counts) > 3 * len(counts)


def test_a_wrong_bound_is_found(monkeypatch):
    monkeypatch.setattr(integers, "_bounds", lambda *_: (0, 100))
    with pytest.raises(AssertionError, match="seed"):
        sum(map(typed_functions.check_translation, range(-50, 0)))


def test_typed_functions_run(device, variant, pytestconfig):
    # The variants get different seeds, of which the odd ones have source to read.
    for seed in seeds(pytestconfig, 1, 5000):
        typed_functions.check(seed + len(variant), device, functions=2)


def defined(text, seed):
    """Every other function is read from its bytecode."""
    return define(text, f"<wild {seed}>" if seed % 2 else "<nowhere>", **NAMES)["f"]


def translated(text, seed, arguments):
    """Return None if it is refused, which must be with a place and a reason."""
    try:
        return Interpreted(defined(text, seed), *arguments)
    except xg.CompileError as error:
        message = str(error)
    except Exception as error:
        error.add_note(f"seed {seed}, {arguments}:\n{text}")
        raise
    said = re.match(r'Cannot compile \S+ \(file ".*", line \d+\): (.*)', message)
    assert said, f"seed {seed}: {message}"
    assert not re.search(r"not understood|(^| )\.\d| at 0x", said[1]), f"seed {seed}: {message}"
    return None


def in_python(text, arguments):
    """Return the results, or None where Python raises or has an integer of over 64 bits."""
    if re.search(r"(\*\*|<<|pow|shift|round).*\d\*\*", text):
        return None
    try:
        with np.errstate(all="ignore"):
            result = define(text, **NAMES)["f"](*arguments)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None
    results = result if isinstance(result, (tuple, list)) else [result]
    is_wide = any(type(each) is int and not -(2**63) <= each < 2**63 for each in results)
    return None if is_wide else list(map(np.asarray, results))


def assert_close(ours, expected, dtype, label):
    """Allow for the precision of `dtype`."""
    if dtype.kind not in "fc":
        assert ours == expected, label
    elif np.isfinite(expected) and abs(expected) < np.finfo(dtype).max:
        assert abs(ours - expected) <= 16 * np.finfo(dtype).eps * max(abs(expected), 1), label


def comparable(author, text, kernel):
    """Yield some arguments with Python's results, where no documented difference applies."""
    for arguments in [author.arguments() for _ in range(4)]:
        expected = in_python(text, arguments)
        if expected is None or not all(
            np.all(abs(np.complex128(each)) < 2**31)
            for each in (*arguments, *expected)
            if not isinstance(each, (int, np.integer))
        ):
            continue
        try:
            ours = kernel(*arguments)
        except xg.CompileError:
            # Python's integers are typed by their size, so another value may be refused.
            continue
        except IndexError:
            assert "_round(" in text
            continue
        except ValueError:
            assert re.search(r"\*\*|pow", text)
            continue
        ours = ours if isinstance(ours, tuple) else [ours]
        # NumPy's `where` wraps a Python integer, which a kernel keeps.
        if "_where(" in text and ours[0].dtype != expected[0].dtype:
            continue
        # A negative float to a fractional power is NaN.
        if not (
            re.search(r"\*\*|pow", text) and expected[0].dtype.kind == "c" != ours[0].dtype.kind
        ):
            yield arguments, ours, expected


def test_any_operation_is_right_or_refused(pytestconfig):
    counts = []
    for seed in seeds(pytestconfig, 500, 4):
        author = Author(seed)
        text = function([f"return {author.value(1, author.pick([0, 0.4]))}"])
        kernel = translated(text, seed, author.arguments())
        cases = list(comparable(author, text, kernel)) if kernel else []
        for arguments, results, expected in cases:
            label = f"seed {seed}, {arguments}:\n{text}"
            for ours, right in zip(results, expected, strict=True):
                # A Python integer that may pass 2**63 is a uint64.
                may_pass = ours.dtype == np.uint64 and re.search(r"builtins_(int|round)", text)
                assert ours.dtype == right.dtype or may_pass or OTHER_TYPES.search(text), label
                assert_close(ours, right, ours.dtype, label)
        counts.append(len(cases))
    assert sum(counts) > len(counts)


@pytest.mark.only("cpu", "opencl", "cuda")
def test_any_operation_runs(device, pytestconfig):
    if not device.limits.float64:
        pytest.skip("Python's floats need float64")
    for seed in seeds(pytestconfig, 1, 2000):
        author, lines, rows = Author(seed), [], []
        n = author.arguments()[2]
        author.python_type = lambda _, n=n: n
        while len(lines) < 24:
            text = function([f"return {(value := author.value(1, 0))}"])
            kernel = translated(text, seed, author.arguments())
            cases = list(comparable(author, text, kernel)) if kernel else []
            if cases and len(cases[0][1]) == 1 and not re.search(r"^\(.*,|\[", value):
                rows += [
                    (len(lines), *given[:2], value, ours[0], right[0])
                    for given, ours, right in cases
                ]
                lines.append(f"if which == {len(lines)}: return np.complex128({value})")
        text = function([*lines, "return 0j"]).replace("f(x", "f(which, x", 1)
        columns = [xg.asarray(np.array(each)) for each in list(zip(*rows, strict=True))[:3]]
        results = xg.elementwise(defined(text, seed))(*columns, n).get()
        for got, (_, x, y, value, ours, right) in zip(results, rows, strict=True):
            assert_close(
                got, np.complex128(right), ours.dtype, f"seed {seed}: {value} of {x, y, n}"
            )


def test_any_statements_are_translated_or_refused(pytestconfig):
    outcomes = []
    for seed in seeds(pytestconfig, 300, 8):
        author = Author(seed)
        lines = author.suite(2) if seed % 4 < 2 else [f"return {author.value(3, 0.3)}"]
        text = function(["z = 0", *lines, "return x"])
        try:
            compile(text, "<wild>", "exec")
        except SyntaxError:
            continue
        outcomes.append(translated(text, seed, author.arguments()) is None)
    assert 0.5 < np.mean(outcomes) < 0.95


def test_what_is_outside_the_subset_is_refused(pytestconfig):
    for seed in seeds(pytestconfig, 150, 20):
        author = Author(seed)
        lines = author.foreign()
        header = author.pick(["if y:", "while y:", "for _ in range(2):", "for _ in (1, 2):"])
        text = function([header, *(f"    {line}" for line in lines), "return 0"])
        assert translated(text, seed, author.arguments()) is None, f"seed {seed}:\n{text}"


def nest(header, count):
    return ["t = 0", *(" " * k + header for k in range(count)), " " * count + "t += x", "return t"]


def helpers(form, count):
    lines = [f"def g{n + 2}(x): return {form.format(f'g{n}', f'g{n + 1}')}" for n in range(count)]
    return "\n".join(["g0 = g1 = lambda x: x * x", *lines, f"last = g{count + 1}\n"])


# Translated naively, each takes exponential time or memory, or overflows the stack.
EXTREMES = {
    "power": ("", ["return x + 9**9**9"], "grows to over 4096 bits"),
    "shift": ("", ["return x + (1 << 2**40)"], "grows to over 4096 bits"),
    "squares": ("", ["a = 3", *["a *= a"] * 60, "return a"], "grows to over 4096 bits"),
    "digits": ("", ["return x + round(5, -(10**12))"], "rounding an integer to tens"),
    "literal": ("", ["return x + 0x" + "f" * 9000], "an integer of (over|thousands)"),
    "captured integer": ("a = 1 << 99_999\n", ["return x + a"], "an integer of over"),
    "sum": ("", ["return " + " + ".join("x" * 1200)], "nested too deeply"),
    "conjunction": ("", ["return " + " and ".join("x" * 200)], "nested over 90 deep"),
    "loops": ("", nest("for _ in range(x):", 18), "too many loops"),
    "unrolled": ("", nest("for _ in (1, 2, 3):", 18), "too many loops"),
    "tuples": ("", ["t = x", *["t = t, t"] * 60, "return x"], "over 4096 parts"),
    "own list": ("a = [1]\na.append(a)\n", ["return a[0]"], "nested too deeply"),
    "captured tuples": ("a = 1\n" + "a = a, a\n" * 60, ["return len(a)"], "through a, it reaches"),
    "chain": (helpers("{1}(x)", 400), ["return last(x)"], "nested too deeply"),
    "shared helpers": (helpers("{0}(x) + {1}(x)", 60), ["return last(x)"], "it reaches over"),
    "doubling calls": (helpers("{1}(x) + {1}(x + 1)", 40), ["return last(x)"], "too large"),
}


@pytest.mark.only("cpu")
@pytest.mark.parametrize("has_source", [False, True])
@pytest.mark.parametrize("name", EXTREMES)
def test_extreme_functions_are_refused(device, name, has_source, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_STEPS", 10_000)
    monkeypatch.setattr(inputs, "_MOST_CAPTURES", 2000)
    before, lines, problem = EXTREMES[name]
    found = define(before + function(lines), f"<{name}>" if has_source else "<nowhere>")["f"]
    with pytest.raises(xg.CompileError, match=problem):
        xg.elementwise(found)(xg.ones(2, "int32"), 1, 1)
