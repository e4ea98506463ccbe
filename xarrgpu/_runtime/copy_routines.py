"""Native code that copies host memory: `copy_routines.ll`, compiled on first use.

With a dozen threads copying, memory bandwidth is the limit. So large copies do not first read their
target into the cache, as memmove does. llvmlite compiles them in milliseconds, where importing
numba would take a second.
"""

from __future__ import annotations

import ctypes
import importlib
import os
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_int64, c_void_p
from pathlib import Path
from string import Template

from xarrgpu._runtime.kernel_cache import host_compiler
from xarrgpu._threads.interrupts import Uninterrupted
from xarrgpu._threads.native import address_of, keep_for_good, lock_functions, new_held_lock


class Routines:
    """The brief ones keep the GIL, which would be slow to get back."""

    def __init__(self) -> None:
        llvm = importlib.import_module("llvmlite.binding")
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple = llvm.get_process_triple()
        functions = lock_functions() | {"memmove": address_of(ctypes.memmove)}
        source = Template(Path(__file__).with_suffix(".ll").read_text()).substitute(
            {name: f"inttoptr (i64 {address} to ptr)" for name, address in functions.items()},
            pause="call void @llvm.x86.sse2.pause()" if triple.startswith("x86") else "",
        )
        machine = llvm.Target.from_triple(triple).create_target_machine(opt=1)
        module = llvm.parse_assembly(source, llvm.create_context())
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        keep_for_good(engine)
        find = engine.get_function_address
        self.start = PYFUNCTYPE(None, c_void_p)(find("start"))
        self.missing = PYFUNCTYPE(c_int64, c_void_p)(find("missing"))
        self.copy_chunk = CFUNCTYPE(c_int64, c_int64)(find("copy_chunk"))
        self.finish = CFUNCTYPE(c_int64, c_void_p, c_int64)(find("finish"))
        self.serve = CFUNCTYPE(None, c_int64, c_int64)(find("serve"))
        self.set_leaving = PYFUNCTYPE(None, c_int64)(find("set_leaving"))
        self._reset = PYFUNCTYPE(None, c_void_p)(find("reset"))
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._reset(new_held_lock())


_compiled: list[Routines] = []


def routines() -> Routines:
    if not _compiled:
        # Compilers swallow interrupts.
        with host_compiler, Uninterrupted():
            if not _compiled:
                _compiled.append(Routines())
    return _compiled[0]
