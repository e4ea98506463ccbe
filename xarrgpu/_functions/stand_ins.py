"""Stands in for the names and modules of NumPy's that xarrgpu lacks, through the host."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from xarrgpu._errors import HostOnlyError
from xarrgpu._functions.fallback import ABSENT, call_on_host, public_name
from xarrgpu._functions.for_cupy import advice_for

_WITHOUT_ARRAYS = ("numpy.dtypes", "numpy.exceptions", "numpy.typing")
# The functions of these exist for data that no device can hold.
_FOR_HOST_DATA = ("char.", "lib.recfunctions.", "ma.", "rec.", "strings.", "asmatrix", "bmat")


class HostModuleFinder(Loader):
    """Lets `import xarrgpu.polynomial` and the like give NumPy's module.

    It comes last among the finders, so it is asked only for modules that xarrgpu lacks.
    """

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != "xarrgpu" or not rest or "._" in name:
            return None
        # A `from` statement comes here too, and would replace an AttributeError with its own text.
        if advice := advice_for(rest):
            raise ImportError(advice, name=name)
        theirs = importlib.util.find_spec(f"numpy.{rest}")
        if theirs is None:
            return None
        return ModuleSpec(name, self, is_package=theirs.submodule_search_locations is not None)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        theirs = importlib.import_module(spec.name.replace("xarrgpu", "numpy", 1))
        return stand_in_module(theirs)

    def exec_module(self, module: ModuleType) -> None:
        """A module with nothing that takes an array is NumPy's own. Others look names up later."""
        if module.__name__ in _WITHOUT_ARRAYS and module.__spec__ is not None:
            sys.modules[module.__spec__.name] = sys.modules[module.__name__]


def missing(numpy_module: ModuleType, name: str) -> Any:
    """Return what stands in for a name of NumPy's that we lack, for a module's `__getattr__`."""
    cause = None
    # NumPy's `test` would run its own suite.
    if not name.startswith("_") and name != "test":
        try:
            return _stand_in(numpy_module, name)
        except AttributeError as error:
            # For a name that it has removed, NumPy says what to use.
            cause = error
    ours = numpy_module.__name__.replace("numpy", "xarrgpu", 1)
    if ours == "xarrgpu" and (advice := advice_for(name)):
        raise AttributeError(advice)
    raise AttributeError(f"module {ours!r} has no attribute {name!r}") from cause


@functools.cache
def _stand_in(numpy_module: ModuleType, name: str) -> Any:
    theirs = getattr(numpy_module, name)
    if isinstance(theirs, ModuleType):
        return stand_in_module(theirs)
    # Classes stay NumPy's own, so that `isinstance` and subclassing work.
    if not callable(theirs) or isinstance(theirs, type):
        return theirs
    return HostFunction(public_name(numpy_module.__name__, name), theirs)


@functools.cache
def stand_in_module(module: ModuleType) -> HostModule:
    return HostModule(module)


class Unbound(staticmethod):  # type: ignore[type-arg]
    """Stands for one of NumPy's built-in functions, which a class attribute does not bind."""

    def __get__(self, instance: object, owner: object = None) -> Unbound:
        return self

    def __reduce__(self) -> str:
        return self.__func__.__name__

    def __repr__(self) -> str:
        return repr(self.__func__)


def bind_as_numpy_does(ours: ModuleType, theirs: ModuleType) -> None:
    for name, function in [*vars(ours).items()]:
        if type(function) is FunctionType and type(vars(theirs).get(name)) is BuiltinFunctionType:
            setattr(ours, name, Unbound(function))


class HostFunction:
    """One of NumPy's functions, or ufuncs with their methods, run through the host."""

    __wrapped__: Callable[..., Any]

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._name = name

    def __call__(self, *args: Any, **options: Any) -> Any:
        is_for_host_data = self._name.startswith(_FOR_HOST_DATA)
        reason = f"its kind of array is {HostOnlyError.MARK}" if is_for_host_data else ABSENT
        return call_on_host(self._name, self.__wrapped__, args, options, reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.__wrapped__, name)
        return HostFunction(f"{self._name}.{name}", found) if callable(found) else found

    def __repr__(self) -> str:
        return f"<NumPy's {self._name}, through the host>"


class HostModule(ModuleType):
    """One of NumPy's modules, whose functions run through the host."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module.__name__, module.__doc__)
        self._module = module
        self.__all__ = getattr(module, "__all__", None) or dir(self)

    def __getattr__(self, name: str) -> Any:
        return missing(self._module, name)

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._module) if not name.startswith("_")]
