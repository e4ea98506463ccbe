"""Asks NVRTC what a text's kernels take.

A first pass gives PTX, which lists the kernels and the variables that each uses. The second adds a
probe, whose mangled names describe the types. Only names, structs' fields and enums' signs come
from reading.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import NamedTuple, TypeAlias

import numpy as np

from xarrgpu._backends.modules import Coupling
from xarrgpu._errors import CompileError
from xarrgpu._modules.reading.builtin_types import integer_type, named_types
from xarrgpu._modules.reading.declarations import OVERLOADED, Declarations, reached
from xarrgpu._modules.signature import Element, Kind, Parameter, Signature

# From a text, name expressions and whether PTX is wanted, to the code and the mangled names.
Compiler: TypeAlias = Callable[[str, Sequence[str], bool], tuple[bytes, list[str]]]

_FUNCTION = re.compile(r"^(?:\.\w+ +)*\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)", re.MULTILINE)
_CONSTANT = re.compile(r"^(?:\.\w+ +)*\.const [^=;]*?([\w$]+)(?:\[\d+\])?;", re.MULTILINE)
_DYNAMIC = re.compile(r"\.extern \.shared [^;]*?([\w$]+)\[\];")
_FACTS = re.compile(r"7XgFactsI((?:Li\d+E){6})(.*?)EEEE$")
_COMPLEX = re.compile(r"N(?:6thrust|4cuda3std|St).*7complexI([fd])EE|St7complexI([fd])E")
# The parts of PTX's instructions by which threads work together.
_COOPERATION = ("bar", "barrier", "shared", "shfl", "vote", "match", "redux", "wmma", "mma")
_INTEGERS = {
    "c": "char",
    "a": "signed char",
    "h": "unsigned char",
    "s": "short",
    "t": "unsigned short",
    "i": "int",
    "j": "unsigned int",
    "l": "long",
    "m": "unsigned long",
    "x": "long long",
    "y": "unsigned long long",
}
_OTHERS = {"v": "void", "b": "bool", "f": "float", "d": "double", "DF16_": "half"}


class CudaKernel(NamedTuple):
    signature: Signature
    mangled: str = ""
    symbols: frozenset[str] = frozenset()
    uses_dynamic_memory: bool = False
    coupling: Coupling = Coupling.THREADS
    # Without any comparison, it cannot be testing its index.
    compares: bool = True


class CudaProgram(NamedTuple):
    binary: bytes
    kernels: dict[str, CudaKernel]
    # By name: each as a parameter, and its mangled name.
    symbols: dict[str, tuple[Parameter, str]]


class _Facts(NamedTuple):
    pointers: int
    is_const: bool
    element: Element
    whole_bytes: int
    is_enum: bool


def compile_and_describe(
    compiler: Compiler, text: str, read: Declarations | None, instance: str | None
) -> CudaProgram:
    """Compile a text, and describe its kernels, or else one instance of a template."""
    code, lowered = compiler(text, [instance] if instance else [], True)
    ptx = code.decode(errors="replace")
    entries, bodies = _functions(ptx)
    # The symbol of an `extern "C"` kernel does not show its namespace.
    written = {name.rpartition("::")[2]: name for name in (read.kernels if read else ())}
    written |= {name: name for name in (read.kernels if read else ())}
    plain = [(name, e) for e in entries if (name := written.get(e) or _demangled(e))]
    counts = Counter(name for name, _ in plain)
    chosen = {instance: lowered[0]} if instance else {n: e for n, e in plain if counts[n] == 1}
    constants = {
        name: symbol
        for symbol in _CONSTANT.findall(ptx)
        if (name := _demangled(symbol)) and (read is None or name in read.symbols)
    }
    probes = {
        name: [
            _probe(f"XgParameterFacts<{n}, decltype(&{name})>")
            for n in range(entries.get(entry, 0))
        ]
        for name, entry in chosen.items()
    }
    probes |= {f"&{name}": [_probe(f"XgFactsOf<decltype({name})>")] for name in constants}
    probed = text + files(__package__).joinpath("cuda_probe.h").read_text(encoding="utf-8")
    ambiguous = [name for name in counts if counts[name] > 1 and not instance]
    try:
        binary, mangled = _compile_probes(compiler, probed, probes)
    except CompileError:
        # A kernel may share its name with a device function, and must not spoil the others.
        for name in list(chosen):
            try:
                compiler(probed, [name, *probes[name]], True)
            except CompileError:
                ambiguous.append(name)
                del chosen[name], probes[name]
        binary, mangled = _compile_probes(compiler, probed, probes)
    facts = {name: [_facts(mangled[each]) for each in own] for name, own in probes.items()}

    kernels = dict.fromkeys(ambiguous, CudaKernel(Signature(problem=OVERLOADED)))
    for name, entry in chosen.items():
        used = reached(entry, bodies)
        is_read = read is not None and name.partition("<")[0] in read.kernels
        kernels[name] = CudaKernel(
            _signature(facts[name], read.signature(name) if read and is_read else Signature()),
            mangled[name],
            frozenset(symbol for symbol in constants if constants[symbol] in used),
            not used.isdisjoint(_DYNAMIC.findall(ptx)),
            Coupling.SHAPE if used.isdisjoint(_COOPERATION) else Coupling.THREADS,
            "setp" in used,
        )
    symbols = {}
    for name in constants:
        (own,) = facts[f"&{name}"]
        element = _completed(own, read.symbols[name] if read else None)
        if element.size and not own.pointers:
            symbol = Parameter(name, Kind.SYMBOL, element, capacity=own.whole_bytes // element.size)
            symbols[name] = symbol, mangled[f"&{name}"]
    return CudaProgram(binary, kernels, symbols)


def _compile_probes(
    compiler: Compiler, text: str, probes: dict[str, list[str]]
) -> tuple[bytes, dict[str, str]]:
    expressions = [each for name, own in probes.items() for each in (name, *own)]
    binary, lowered = compiler(text, expressions, False)
    return binary, dict(zip(expressions, lowered, strict=True))


def _probe(facts: str) -> str:
    return f"&xarrgpu_probe::xg_report<xarrgpu_probe::{facts}>"


def _functions(ptx: str) -> tuple[dict[str, int], dict[str, set[str]]]:
    """Return each kernel's count of parameters, and the words in every function."""
    entries: dict[str, int] = {}
    bodies: dict[str, set[str]] = {}
    # Variables are declared among the functions, and belong to none of them.
    variables = r"^(\.\w+ +)*\.(const|shared|global) .*"
    _, *parts = _FUNCTION.split(re.sub(variables, "", ptx, flags=re.MULTILINE))
    for kind, name, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        bodies.setdefault(name, set()).update(re.findall(r"[\w$]+", re.sub("//.*", "", text)))
        if kind == "entry":
            entries[name] = text.partition(")")[0].count(".param ")
    return entries, bodies


def _demangled(symbol: str) -> str | None:
    """Return a name with its namespaces, or None for an instance of a template."""
    if not symbol.startswith("_Z"):
        return symbol
    is_nested = symbol.startswith("_ZN")
    rest = symbol[2 + is_nested :]
    names: list[str] = []
    while (length := re.match(r"L?(\d+)", rest)) and (is_nested or not names):
        end = length.end() + int(length[1])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    if rest.startswith("I"):
        return None
    return "::".join(name for name in names if not name.startswith(("_GLOBAL__N", "_INTERNAL")))


def _facts(mangled: str) -> _Facts:
    match = _FACTS.search(mangled)
    assert match is not None, mangled
    pointers, is_const, size, alignment, is_enum, whole = map(int, re.findall(r"\d+", match[1]))
    code, types = match[2], named_types("cuda")
    name = _OTHERS.get(code) or _demangled(f"_Z{code}") or "its type"
    if code in _INTEGERS:
        element = integer_type(_INTEGERS[code].split(), "cuda")
    elif is_enum:
        element = Element.of(name, np.dtype(f"i{size}"))
    elif part := _COMPLEX.fullmatch(code):
        element = types[f"complex<{_OTHERS[part[1] or part[2]]}>"]
    else:
        element = types.get(re.sub("_(16|32)a$", "", name), Element(name, None))
    if element.size != size:
        element = Element(name, None, 1, size)
    element = element._replace(alignment=alignment)
    return _Facts(pointers, bool(is_const), element, whole, bool(is_enum))


def _completed(facts: _Facts, read: Parameter | None) -> Element:
    """Add a struct's fields or an enum's sign, if they were read and agree with the compiler."""
    element = facts.element
    if read is None or read.element.dtype is None:
        return element
    agrees = (read.element.size, read.element.alignment) == (element.size, element.alignment)
    lacking = "iu" if facts.is_enum else "V" * (element.dtype is None)
    return read.element if agrees and read.element.dtype.kind in lacking else element


def _signature(facts: Sequence[_Facts], read: Signature) -> Signature:
    is_read = len(read.parameters) == len(facts)
    parameters = []
    for position, own in enumerate(facts):
        if own.pointers > 1:
            problem = f"its parameter {position + 1} is a reference, or a pointer to pointers"
            return Signature(problem=problem)
        known = read.parameters[position] if is_read else None
        parameters.append(
            Parameter(
                known.name if known else "",
                Kind.POINTER if own.pointers else Kind.VALUE,
                _completed(own, known),
                bool(own.pointers) and not own.is_const,
            )
        )
    return Signature(tuple(parameters))
