"""A copy of host memory that does not first read its target into the cache, as memmove does.

With a dozen threads copying, memory bandwidth is the limit, and that read is a third of it.
llvmlite compiles the loop in milliseconds, where importing numba would take a second.
"""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable

from xarrgpu._runtime.kernel_cache import host_compiler

_LINE_BYTES = 64
# Smaller copies do not repay loading the compiler, and may fit the cache.
_STREAMED_BYTES = 4 << 20

_LOOP = """
declare void @llvm.prefetch.p0i8(i8*, i32, i32, i32)

define void @copy_lines(i8* %target, i8* %source, i64 %nbytes) {
entry:
  br label %line
line:
  %done = phi i64 [0, %entry], [%next, %line]
  %from = getelementptr i8, i8* %source, i64 %done
  %to = getelementptr i8, i8* %target, i64 %done
  ; The processor's own prefetching stops at the end of each page.
  %ahead = getelementptr i8, i8* %from, i64 4096
  call void @llvm.prefetch.p0i8(i8* %ahead, i32 0, i32 2, i32 1)
  %from_line = bitcast i8* %from to <8 x i64>*
  %to_line = bitcast i8* %to to <8 x i64>*
  %values = load <8 x i64>, <8 x i64>* %from_line, align 1
  store <8 x i64> %values, <8 x i64>* %to_line, align 64, !nontemporal !0
  %next = add i64 %done, 64
  %more = icmp ult i64 %next, %nbytes
  br i1 %more, label %line, label %end
end:
  fence seq_cst
  ret void
}

!0 = !{i32 1}
"""


def copy(target: int, source: int, nbytes: int) -> None:
    """Copy between two ranges of addresses that do not overlap, without the GIL."""
    if nbytes < _STREAMED_BYTES:
        ctypes.memmove(target, source, nbytes)
        return
    first = -target % _LINE_BYTES
    last = nbytes - (nbytes - first) % _LINE_BYTES
    if last - first < nbytes:
        _brief_copy(target, source, first)
        _brief_copy(target + last, source + last, nbytes - last)
    (_compiled[0] if _compiled else _compile())(target + first, source + first, last - first)


_SIGNATURE = (None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
# It keeps the GIL, which would be slow to get back.
_brief_copy = ctypes.PYFUNCTYPE(*_SIGNATURE)(
    ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0
)
_compiled: list[Callable[[int, int, int], None]] = []


def _compile() -> Callable[[int, int, int], None]:
    with host_compiler:
        if not _compiled:
            llvm = importlib.import_module("llvmlite.binding")
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
            module = llvm.parse_assembly(_LOOP, llvm.create_context())
            engine = llvm.create_mcjit_compiler(module, machine)
            engine.finalize_object()
            function = ctypes.CFUNCTYPE(*_SIGNATURE)(engine.get_function_address("copy_lines"))
            # The engine owns the code.
            vars(function)["engine"] = engine
            _compiled.append(function)
        return _compiled[0]
