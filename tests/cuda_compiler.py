"""NVRTC as `compile_and_describe` takes it, with no need of CuPy or a card."""

import xarrgpu as xg
from xarrgpu._modules.cuda_signatures import compile_and_describe
from xarrgpu._modules.sources import TYPICAL_MACROS


def describe(module, instance=None):
    """Compile a module's CUDA text, and return what the compiler says of it."""
    source = module._sources["cuda"]
    reading = source.read(TYPICAL_MACROS["cuda"])
    options = [*source.options, *(f"-I{folder}" for folder in source.folders), "-arch=compute_90"]

    def compiler(text, names, ptx):
        from cuda.bindings import nvrtc

        _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"test.cu", 0, [], [])
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise xg.CompileError("NVRTC failed.", text, log.decode())
        code = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, code)
        lowered = [nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() for name in names]
        nvrtc.nvrtcDestroyProgram(program)
        return bytes(code), lowered

    read = None if isinstance(reading.declarations, str) else reading.declarations
    return compile_and_describe(compiler, reading.text, read, instance)
