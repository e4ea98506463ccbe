"""Describes a call's arguments, and what its function captures, as they are at that call."""

from __future__ import annotations

import ast
import builtins
import contextlib
import weakref
from collections.abc import Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from xarrgpu._dtypes import SINGLE_PRECISION, DType, canonical, is_supported
from xarrgpu._functions.operands import holds_arrays, host_array, own
from xarrgpu._functions.placement import assemble
from xarrgpu._functions.ufunc import Ufunc
from xarrgpu._tensor.layout import dense
from xarrgpu._tensor.tensor import Tensor
from xarrgpu._translation import kinds
from xarrgpu._translation.kinds import Kind
from xarrgpu._translation.library import LIBRARY
from xarrgpu._translation.syntax import body_of, refusal
from xarrgpu._translation.values import (
    NONE,
    PYTHON_NUMBERS,
    Array,
    Builtin,
    Constant,
    Feed,
    Function,
    Group,
    Number,
    TypeInfo,
    Unusable,
    Value,
)

# A longer list or tuple of numbers is read from memory.
_LONGEST_GROUP = 32

# The first value of each number that a function captures, or None once it has had another.
_first_values: weakref.WeakKeyDictionary[CodeType, dict[str, Constant | None]] = (
    weakref.WeakKeyDictionary()
)


class Translatable:
    """A wrapper that a kernel sees through."""

    __wrapped__: Any


@lru_cache(1024)
def statements_of(code: CodeType, file: str) -> list[ast.stmt]:
    return body_of(code)


def is_compiled_from_source(given: object) -> bool:
    """Tell whether a kernel translates this, where it would look up a library's function."""
    if isinstance(given, (MethodType, partial)):
        return is_compiled_from_source(given.func if isinstance(given, partial) else given.__func__)
    if isinstance(given, FunctionType):
        module = f"{given.__module__}."
        return not module.startswith(("numpy.", "xarrgpu.")) or module.startswith(
            "xarrgpu._custom."
        )
    return isinstance(given, Translatable)


def is_exception(given: object) -> bool:
    return isinstance(given, type) and issubclass(given, Exception)


def is_local(code: CodeType, name: str) -> bool:
    return name in code.co_varnames or name in code.co_cellvars or not name.isidentifier()


def dotted_name(node: ast.AST) -> str:
    """Return "a.b.c" for such an expression, and otherwise nothing."""
    if isinstance(node, ast.Attribute):
        owner = dotted_name(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


@lru_cache(1024)
def _nodes_of(code: CodeType, file: str) -> list[ast.AST]:
    return [node for statement in statements_of(code, file) for node in ast.walk(statement)]


@lru_cache(1024)
def _free_names(code: CodeType, file: str, own_object: str) -> list[list[str]]:
    """Return the dotted names that start outside the function, or at a method's `own_object`."""
    nodes = _nodes_of(code, file)
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id == own_object and type(node.ctx) is ast.Store:
            raise refusal(code, node.lineno, f"assignment to {own_object} is not supported")
    names = {dotted_name(node) for node in nodes if node not in owners}
    chains = [name.split(".") for name in sorted(names) if name and not name.startswith(".")]
    return [chain for chain in chains if chain[0] == own_object or not is_local(code, chain[0])]


@lru_cache(1024)
def indexed_names(code: CodeType, file: str) -> set[str]:
    nodes = _nodes_of(code, file)
    return {dotted_name(node.value) for node in nodes if isinstance(node, ast.Subscript)}


class Inputs:
    """The numbers and arrays that a kernel will be given. A feed's source is an index into them."""

    def __init__(self, has_float64: bool) -> None:
        self.has_float64 = has_float64
        self.values: list[Any] = []
        # The sources that are array arguments.
        self.arrays: list[int] = []
        # Each is described once, however many others call it. None marks those under way.
        self._functions: dict[Any, Function | None] = {}

    def argument(self, given: Any, place: Feed | None = None, size: int = -1) -> Value:
        """An array of this one axis and `size` has its own element at the index `place`."""
        if type(given) in PYTHON_NUMBERS or isinstance(given, np.generic):
            return self.number(given, kinds.of_argument(given))
        if isinstance(given, tuple):
            return Group(tuple([self.argument(item, place, size) for item in given]))
        if given is None or isinstance(given, str) or callable(given):
            return self._captured(given, {}, "")
        described = self._array(own(given), has_element=True)
        self.arrays.append(described.source)
        return described._replace(place=place) if self.values[-1].shape == (size,) else described

    def number(self, value: Any, kind: Kind) -> Number:
        """The value may also be an array of such numbers, one for each position."""
        kind = self._held(kind)
        self.values.append(value)
        return Number(Feed(len(self.values) - 1, "element", self._held_dtype(kind.storage)), kind)

    def function(self, given: Any) -> Function:
        """Describe a Python function, with what its free names refer to."""
        while isinstance(given, Translatable):
            given = given.__wrapped__
        if (found := self._functions.get(given)) is None:
            self._functions[given] = None
            describe = self._partial if isinstance(given, partial) else self._described
            found = self._functions[given] = describe(given)
        return found

    def _partial(self, given: Any) -> Function:
        inner = self.function(given.func)
        first_values = _first_values.setdefault(inner.code, {})
        leading = [self._captured(each, first_values, f"*{k}") for k, each in enumerate(given.args)]
        options = {
            name: self._captured(each, first_values, f"*{name}")
            for name, each in given.keywords.items()
        }
        code = inner.code
        unfilled = code.co_varnames[len(inner.leading) + len(leading) :]
        if unknown := options.keys() - unfilled:
            raise TypeError(f"{code.co_name} got an unexpected keyword argument {min(unknown)!r}")
        defaults = tuple((dict(inner.defaults) | options).items())
        return inner._replace(defaults=defaults, leading=(*inner.leading, *leading))

    def _described(self, method: Any) -> Function:
        is_method = isinstance(method, MethodType)
        given = method.__func__ if is_method else method
        while isinstance(given, Translatable):
            given = given.__wrapped__
        code = given.__code__
        first_values = _first_values.setdefault(code, {})
        # The attributes of a method's object are captured, like those of any other.
        own_object = code.co_varnames[0] if is_method and code.co_argcount else ""
        bound = {own_object: method.__self__} if is_method else {}
        captures: dict[str, Value] = {}
        for chain in _free_names(code, code.co_filename, own_object):
            name, found = _resolve(given, chain, bound)
            if name not in captures:
                captures[name] = self._captured(found, first_values, name)
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(positional[::-1], (given.__defaults__ or ())[::-1], strict=False))
        described = [
            (name, self._captured(default, first_values, name))
            for name, default in (defaults | (given.__kwdefaults__ or {})).items()
        ]
        leading = (NONE,) * is_method
        return Function(code, code.co_filename, tuple(captures.items()), tuple(described), leading)

    def _captured(self, found: Any, first_values: dict[str, Constant | None], name: str) -> Value:
        if found is None or type(found) in (bool, str, np.bool_):
            return Constant(found)
        if isinstance(found, Unusable):
            return found
        if type(found) in PYTHON_NUMBERS or (
            isinstance(found, np.number) and is_supported(found.dtype)
        ):
            # One that changes becomes an argument, or each of its values would compile a kernel.
            constant = Constant(found)
            is_huge = type(found) is int and kinds.holding(found, found) is None
            if is_huge or first_values.setdefault(name, constant) == constant:
                return constant
            first_values[name] = None
            return self.number(found, kinds.of_argument(found))
        if isinstance(found, (tuple, list)):
            if len(found) > _LONGEST_GROUP:
                return self._long_sequence(found)
            items = [
                self._captured(each, first_values, f"{name}[{k}]") for k, each in enumerate(found)
            ]
            return Group(tuple(items), isinstance(found, list))
        if isinstance(found, np.dtype) and is_supported(found):
            return TypeInfo(np.dtype, canonical(found))
        if isinstance(found, Translatable):
            return self._captured(found.__wrapped__, first_values, name)
        if (builtin := as_builtin(found)) is not None:
            return builtin
        if is_compiled_from_source(found):
            if found in self._functions and self._functions[found] is None:
                return Unusable("recursive, which a kernel cannot be")
            return self.function(found)
        array = own(found)
        if isinstance(array, np.ndarray) and not is_supported(array.dtype.newbyteorder("=")):
            return Unusable(f"an array of {array.dtype}")
        if isinstance(array, (Tensor, np.ndarray)):
            return self._array(array, has_element=False)
        if callable(found):
            return Unusable("not among the functions that a kernel can call")
        return Unusable(
            "a module" if isinstance(found, ModuleType) else f"of type {type(found).__name__}"
        )

    def _long_sequence(self, items: Sequence[Any]) -> Value:
        with contextlib.suppress(ValueError, OverflowError):
            table = np.array(items)
            if not is_supported(table.dtype):
                raise ValueError
            types = set(map(type, np.array(items, object).flat))
            # NumPy makes floats of integers on both sides of 2**63.
            if table.dtype.kind == "f" and types <= {int, bool}:
                table = np.array(items, np.uint64)
            array = self._array(table, has_element=False)
            is_python = types <= set(PYTHON_NUMBERS) and not isinstance(items[0], np.ndarray)
            return array._replace(kind=kinds.as_python(array.kind)) if is_python else array
        return Unusable(f"a sequence of over {_LONGEST_GROUP} items that makes no array of numbers")

    def _array(self, array: Any, has_element: bool) -> Array:
        if not isinstance(array, Tensor):
            array = assemble(array) if holds_arrays(array) else host_array(array)
        dtype = self._held_dtype(canonical(array.dtype))
        # Host data is uploaded in C order.
        layout = array._layout if isinstance(array, Tensor) else dense(array.shape)
        self.values.append(array)
        spans = (layout.size, layout.high - layout.low, *layout.shape, *map(abs, layout.strides))
        is_wide = max(spans) >= 2**31
        has_unit_step = layout.strides[-1:] == (1,)
        outline = (len(layout.shape), is_wide, has_unit_step, bool(layout.low))
        return _array_value(len(self.values) - 1, dtype, has_element, *outline)

    def _held(self, kind: Kind) -> Kind:
        return kind if kind.is_python else kind._replace(dtype=self._held_dtype(kind.dtype))

    def _held_dtype(self, dtype: DType) -> DType:
        return dtype if self.has_float64 else SINGLE_PRECISION.get(dtype, dtype)


@lru_cache(1024)
def _array_value(
    source: int,
    dtype: DType,
    has_element: bool,
    rank: int,
    is_wide: bool,
    has_unit_step: bool,
    is_reversed: bool,
) -> Array:
    limit = 2**63 - 1 if is_wide else 2**31 - 1

    def integer(part: str, axis: int, low: int) -> Number:
        kind = kinds.python_int(low, limit)
        return Number(Feed(source, part, kind.storage, axis), kind)

    kind = kinds.of_dtype(dtype)
    strides = [
        Constant(1) if has_unit_step and axis == rank - 1 else integer("stride", axis, -limit)
        for axis in range(rank)
    ]
    return Array(
        source,
        Feed(source, "table", dtype),
        kind,
        tuple([integer("extent", axis, 0) for axis in range(rank)]),
        tuple(strides),
        integer("first", 0, 0) if is_reversed else Constant(0),
        Number(Feed(source, "element", dtype), kind) if has_element else None,
    )


def captured_by(function: FunctionType) -> tuple[Any, ...]:
    """Return all the objects that `Inputs.function` would describe, and how they were found."""
    code, named = function.__code__, function.__kwdefaults__
    found = [_resolve(function, names, {}) for names in _free_names(code, code.co_filename, "")]
    return code.co_filename, function.__defaults__, named and tuple(named.items()), *found


def _resolve(function: FunctionType, chain: list[str], bound: dict[str, Any]) -> tuple[str, Any]:
    """Follow a dotted name, but not into a number or an array. Return how far, and the object."""
    name, free = chain[0], function.__code__.co_freevars
    try:
        if name in free and function.__closure__:
            found = function.__closure__[free.index(name)].cell_contents
        else:
            names = bound if name in bound else function.__globals__
            found = names[name] if name in names else vars(builtins)[name]
    except (KeyError, ValueError):
        return name, Unusable("not defined")
    for attribute in chain[1:]:
        if type(found) in PYTHON_NUMBERS or isinstance(found, (np.generic, np.ndarray, Tensor)):
            break
        name = f"{name}.{attribute}"
        try:
            found = getattr(found, attribute)
        except AttributeError:
            return name, Unusable("not defined")
    return name, found


def as_builtin(found: Any) -> Builtin | None:
    if isinstance(found, Ufunc):
        found = found._model
    elif isinstance(found, FunctionType) and found.__module__ == "xarrgpu":
        found = getattr(np, found.__name__, None)
    with contextlib.suppress(TypeError):
        if found is range or is_exception(found) or (callable(found) and found in LIBRARY):
            return Builtin(found)
    return None
