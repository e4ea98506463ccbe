"""NVRTC as `compile_and_describe` takes it, with no need of CuPy or a card."""

from functools import partial

import xarrgpu as xg
from xarrgpu._modules.cuda_signatures import compile_and_describe
from xarrgpu._modules.sources import TYPICAL_MACROS


def compile_text(options, text, names=(), ptx=True):
    from cuda.bindings import nvrtc

    options = [each.encode() for each in (*options, "-arch=compute_90")]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"test.cu", 0, [], [])
    for name in names:
        nvrtc.nvrtcAddNameExpression(program, name.encode())
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        nvrtc.nvrtcDestroyProgram(program)
        raise xg.CompileError("NVRTC failed.", text, log.decode(errors="replace"))
    code = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, code)
    lowered = [nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() for name in names]
    nvrtc.nvrtcDestroyProgram(program)
    return bytes(code), lowered


def describe(module, instance=None):
    """Compile a module's CUDA text, and return what the compiler says of it."""
    source = module._sources["cuda"]
    reading = source.read(TYPICAL_MACROS["cuda"])
    options = [*source.options, *(f"-I{folder}" for folder in source.folders)]
    read = None if isinstance(reading.declarations, str) else reading.declarations
    return compile_and_describe(partial(compile_text, options), reading.text, read, instance)
