"""What a Python kernel can call, on special values, against the same call in plain Python.

For every function on every type: `python tests/test_kernel_library.py VARIANT [DTYPE...]`.
"""

import cmath
import math
import operator
import sys
import warnings

import numpy as np
import pytest
import variants
from support import DTYPES, has, special_values
from typed_functions import define

import xarrgpu as xg
from xarrgpu._functions.ufunc import BY_NUMPY_UFUNC
from xarrgpu._translation.library import LIBRARY

PYTHON_TYPES = {"int": "int64", "float": "float64", "complex": "complex128"}
# These take no numbers, or give none. `test_translation.py` has them.
OTHERS = (len, zip, enumerate, reversed, np.finfo, np.iinfo)
FORMS = {
    **dict.fromkeys((sum, math.prod, any, all), ("F((a, b))",)),
    **dict.fromkeys((pow, operator.pow, np.power), ("F(a, small)", "F(a, 2)", "F(a, 3)")),
    **dict.fromkeys((round, np.round), ("F(a)", "F(a, 1)")),
    operator.lshift: ("F(a, small)",),
    divmod: ("F(a, b)[0]", "F(a, b)[1]"),
    np.where: ("F(a, a, b)",),
    np.clip: ("F(a, b, None)", "F(a, -1, 300)"),
    np.ldexp: ("F(a, 3)", "F(a, -140)", "F(a, np.int64(2**40))"),
}
ROUNDED = {ufunc for ufunc, ours in BY_NUMPY_UFUNC.items() if ours._operations[0].approximate}
ROUNDED |= {pow, operator.pow}
# Which of two equal zeros NumPy returns depends on the processor.
EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin, np.clip)


def calls():
    for function, (_, counts) in LIBRARY.items():
        plain = [form for n, form in enumerate(["F(a)", "F(a, b)"], 1) if n in counts]
        if function in (min, max):
            plain = plain[1:]
        if function not in OTHERS:
            yield from ((function, form) for form in FORMS.get(function, plain))


def operands(dtype):
    if np.dtype(dtype).kind == "c":
        parts = [0.0, -0.0, 1.0, -1.0, 0.3, -2.5]
        values = np.array([complex(re, im) for re in parts for im in parts], dtype)
    else:
        values = special_values(dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    # Python would fill the memory with a power or a shift of its integers by a large count.
    return a, b, (b & 127 if b.dtype.kind == "i" else b)


def in_python(call, *numbers):
    """Return None where Python refuses the values."""
    try:
        result = call(*numbers)
    except (ArithmeticError, ValueError):
        return None
    return result[()] if isinstance(result, np.ndarray) else result


def is_undefined(function, a, expected):
    """Tell whether a number does not fit its integer, or a documented difference applies."""
    if function is math.nextafter:
        return not isinstance(a, (float, int, np.integer))
    if function is np.power and a == -np.inf:
        # NumPy takes a square root for the power 0.5, where the standard has infinity.
        return np.isnan(expected)
    if function in (pow, operator.pow) and type(expected) is complex:
        return not np.iscomplexobj(a)
    if function in (math.floor, math.ceil) and isinstance(a, np.integer):
        # Python takes NumPy's integer through a float, and a kernel keeps it whole.
        return expected != int(a)
    if type(expected) is int:
        return not -(2**63) <= expected < 2**63
    if not isinstance(expected, np.integer):
        return False
    if function is np.reciprocal:
        return a == 0
    return isinstance(a, (float, np.floating)) and not abs(int(expected) - float(a)) < 1


def agrees(function, got, expected, given):
    """`given` is the type of the operands."""
    if not isinstance(expected, (float, complex, np.inexact)):
        return got == expected
    is_math = getattr(function, "__module__", None) in ("math", "cmath")
    is_complex = given.kind == "c" or np.iscomplexobj(expected)
    # `math` computes in its operand's type, which the result has been widened from.
    own = given if is_math and given.kind in "fc" else np.asarray(expected).dtype
    limits = np.finfo(own)
    expected = np.result_type(own, 1j if np.iscomplexobj(expected) else 1).type(expected)
    if np.isnan(expected) or np.isinf(expected):
        return not np.isfinite(got) if is_complex else repr(float(got)) == repr(float(expected))
    if is_math or is_complex or function in ROUNDED:
        floor = 1 if is_complex or function in (np.logaddexp, np.logaddexp2, math.lgamma) else 0
        room = 32 * float(limits.eps) * max(np.abs(complex(expected)), floor, float(limits.tiny))
        return np.abs(complex(got) - complex(expected)) <= room
    return got == expected and (
        function in EXTREMES or np.signbit(got.real) == np.signbit(expected)
    )


def check(name, chosen):
    """Return the disagreements of one kernel, which has a branch for each call."""
    dtype = np.dtype(PYTHON_TYPES.get(name, name))
    convert = name if name in PYTHON_TYPES else ""
    hosts, samples = operands(dtype), [np.ones(2, dtype)] * 3
    head = f"def f(a, b, small):\n    a, b, small = {convert}(a), {convert}(b), {convert}(small)\n"
    accepted, problems = [], []
    for function, form in chosen:
        call = define(f"{head}    return {form}", F=function)["f"]
        label = f"{form.replace('F', function.__name__)} of {name}"
        try:
            xg.elementwise(call).source(*samples)
        except xg.CompileError as error:
            if not any(excuse in str(error) for excuse in EXCUSES):
                with pytest.raises(TypeError):
                    call(*(each[0] for each in samples))
            continue
        try:
            expected = [in_python(call, *numbers) for numbers in zip(*hosts, strict=True)]
        except TypeError:
            # A kernel may take more than Python does, such as `math.trunc` of a float32.
            continue
        if any(each is not None for each in expected):
            accepted.append((function, call, label, expected))
    wide = "np.complex128" if has(xg.asarray(hosts[0]).device, "float64") else "np.complex64"
    lines = ["def kernel(which, a, b, small):"]
    for k, (*_, expected) in enumerate(accepted):
        is_whole = not any(isinstance(each, (float, complex, np.inexact)) for each in expected)
        results = "np.int64({}), 0j" if is_whole else f"0, {wide}({{}})"
        lines.append(f"    if which == {k}: return {results.format(f'f{k}(a, b, small)')}")
    names = {f"f{k}": each[1] for k, each in enumerate(accepted)}
    kernel = xg.elementwise(define("\n".join([*lines, "    return 0, 0j"]), **names)["kernel"])
    results = kernel(xg.arange(len(accepted))[:, None], *map(xg.asarray, hosts))
    xg.evaluate(*results)
    for (function, _, label, wanted), *rows in zip(
        accepted, *map(xg.asnumpy, results), strict=True
    ):
        for a, b, _, expected, whole, other in zip(*hosts, wanted, *rows, strict=True):
            if expected is None or is_undefined(function, a, expected):
                continue
            if isinstance(expected, (float, complex, np.inexact)):
                if name == "int" and max(abs(int(a)), abs(int(b))) > 2**53:
                    continue
                got = other if np.iscomplexobj(expected) else other.real
                is_right = agrees(function, got, expected, dtype)
            else:
                got, is_right = whole, (int(whole) - int(expected)) % 2**64 == 0
            if not is_right:
                problems.append(f"{label}: {a!r}, {b!r} give {got!r}, not {expected!r}")
                break
    return problems


EXCUSES = (
    "a real number is needed",
    "of a float16 is not supported",
    "no 64-bit type holds",
    "Python rounds its floats",
    "this device has no",
    "rounding takes",
)

# For each type, the calls that have texts or rules which only these kernels use.
OWN = {
    "int8": (np.fmod, operator.pow, np.lcm, np.bitwise_count, np.reciprocal, np.clip),
    "int": (operator.floordiv, operator.mod, operator.lshift, operator.rshift, math.gcd),
    "float16": (operator.floordiv, operator.mod, np.ldexp, round),
    "float32": (operator.floordiv, operator.mod, np.spacing, cmath.sqrt, cmath.tanh, math.erf),
    "complex64": (np.power, np.arccosh, np.log2, operator.truediv),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.composed
@pytest.mark.parametrize("name", OWN)
def test_special_values(device, name):
    assert not check(name, [call for call in calls() if call[0] in OWN[name]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.only("opencl", "cuda")
def test_every_function(device):
    assert not check("float32", calls())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with variants.device(sys.argv[1]) as current:
        for each in sys.argv[2:] or [*DTYPES, *PYTHON_TYPES]:
            if has(current, PYTHON_TYPES.get(each, each)):
                print(each, *check(each, list(calls())), sep="\n    ", flush=True)
