"""Lets `import xarrgpu.polynomial` and the like give NumPy's module, through the host."""

from __future__ import annotations

import importlib
import importlib.util
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

from xarrgpu._functions.fallback import stand_in_module


class HostModuleFinder(Loader):
    """It comes last among the finders, so it is asked only for modules that xarrgpu lacks."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != "xarrgpu" or not rest or "._" in name:
            return None
        theirs = importlib.util.find_spec(f"numpy.{rest}")
        if theirs is None:
            return None
        return ModuleSpec(name, self, is_package=theirs.submodule_search_locations is not None)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        theirs = importlib.import_module(spec.name.replace("xarrgpu", "numpy", 1))
        return stand_in_module(theirs)

    def exec_module(self, module: ModuleType) -> None:
        """There is nothing to run: the module looks its names up when they are used."""
