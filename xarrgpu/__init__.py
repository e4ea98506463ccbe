"""One NumPy-like array for CUDA, OpenCL and the CPU.

pytest must leave this module as it is, though it ships with a plugin: PYTEST_DONT_REWRITE.
"""

import sys as _sys
import typing as _typing

import numpy as _numpy

from xarrgpu import _integrations, _numpy_imports, fft, lib, linalg, random, testing
from xarrgpu._array import natives as _natives
from xarrgpu._array import stored_form as _stored_form
from xarrgpu._array.dlpack import from_dlpack as from_dlpack
from xarrgpu._array.flat import flatiter as flatiter
from xarrgpu._array.ndarray import ndarray as ndarray
from xarrgpu._array.stored_form import _unpickle_array as _unpickle_array
from xarrgpu._custom.elementwise import Elementwise, elementwise
from xarrgpu._custom.folds import reduce, scan
from xarrgpu._custom.runs import partition_if, reduce_by_key, run_length_encode, unique_consecutive
from xarrgpu._custom.scan_kernel import ScanKernel
from xarrgpu._errors import (
    BackendUnavailableError,
    CompileError,
    FatalDeviceError,
    HostFallbackWarning,
    OutOfMemoryError,
)
from xarrgpu._flow.capture import Captured, capture
from xarrgpu._flow.explaining import Explanation, explain
from xarrgpu._flow.pipeline import Pipeline, pipeline
from xarrgpu._flow.profile import Profile, profile
from xarrgpu._flow.records import ProfileRecord
from xarrgpu._flow.tasks import Task, spawn
from xarrgpu._functions import namespace_info as _namespace_info
from xarrgpu._functions import numpy_calls as _numpy_calls
from xarrgpu._functions import stand_ins as _stand_ins
from xarrgpu._functions.aliasing import *
from xarrgpu._functions.bits import *
from xarrgpu._functions.blocks import *
from xarrgpu._functions.closeness import *
from xarrgpu._functions.compaction import *
from xarrgpu._functions.conditional import *
from xarrgpu._functions.conversion import *
from xarrgpu._functions.convolution import *
from xarrgpu._functions.creation import *
from xarrgpu._functions.data_types import *
from xarrgpu._functions.differences import *
from xarrgpu._functions.editing import *
from xarrgpu._functions.einsum import *
from xarrgpu._functions.elementwise import *
from xarrgpu._functions.error_state import *
from xarrgpu._functions.fetching import *
from xarrgpu._functions.files import *
from xarrgpu._functions.fitting import *
from xarrgpu._functions.for_cupy import *
from xarrgpu._functions.grids import *
from xarrgpu._functions.histograms import *
from xarrgpu._functions.index_arrays import *
from xarrgpu._functions.inspection import *
from xarrgpu._functions.interpolation import *
from xarrgpu._functions.iteration import *
from xarrgpu._functions.joining import *
from xarrgpu._functions.manipulation import *
from xarrgpu._functions.matrices import *
from xarrgpu._functions.nan_reductions import *
from xarrgpu._functions.padding import *
from xarrgpu._functions.printing import *
from xarrgpu._functions.products import *
from xarrgpu._functions.quantiles import *
from xarrgpu._functions.ranges import *
from xarrgpu._functions.reductions import *
from xarrgpu._functions.repeating import *
from xarrgpu._functions.rounding import *
from xarrgpu._functions.scans import *
from xarrgpu._functions.searching import *
from xarrgpu._functions.selection import *
from xarrgpu._functions.sets import *
from xarrgpu._functions.slicewise import *
from xarrgpu._functions.sorting import *
from xarrgpu._functions.special import *
from xarrgpu._functions.special_values import *
from xarrgpu._functions.splitting import *
from xarrgpu._functions.statistics import *
from xarrgpu._functions.turning import *
from xarrgpu._functions.ufunc import Ufunc as ufunc
from xarrgpu._functions.updates import *
from xarrgpu._functions.windows import *
from xarrgpu._modules.kernel import Kernel
from xarrgpu._modules.local_memory import LocalMemory
from xarrgpu._modules.module import Module
from xarrgpu._modules.processing import Processing
from xarrgpu._modules.vectors import pack_vectors, unpack_vectors
from xarrgpu._runtime.arena import Arena, ArenaStats
from xarrgpu._runtime.device import Device, devices, set_default_device, synchronize
from xarrgpu._runtime.pool import Pool, PoolStats
from xarrgpu._runtime.stream import Event, Stream

if _typing.TYPE_CHECKING:
    from xarrgpu._array.cpu_array import CpuArray as CpuArray
    from xarrgpu._array.cuda_array import CudaArray as CudaArray
    from xarrgpu._array.opencl_array import OpenCLArray as OpenCLArray

__version__ = "0.1.0"
__array_api_version__ = _namespace_info.API_VERSIONS[-1]
__array_namespace_info__ = _namespace_info.NamespaceInfo

# The native subclasses are left out, since `import *` would load every driver.
__all__ = [name for name in dir() if not name.startswith("_")]

for _namespace in (_sys.modules[__name__], fft, linalg, lib.stride_tricks):
    _numpy_calls.accept_numpy_calls(_namespace)
_stand_ins.bind_as_numpy_does(_sys.modules[__name__], _numpy)

# As with NumPy, `import *` also gives the names that `__getattr__` supplies.
__all__ += sorted({name for name in _numpy.__all__ if name[0] != "_"} - {*__all__, "test"})
_sys.meta_path.append(_stand_ins.HostModuleFinder())

# Pickles and tracebacks name these by their public homes, which never move.
for _public in (
    ndarray,
    Arena,
    ArenaStats,
    Captured,
    Device,
    Elementwise,
    Event,
    Explanation,
    Kernel,
    LocalMemory,
    Module,
    ScanKernel,
    Pipeline,
    Processing,
    Profile,
    ProfileRecord,
    Task,
    Pool,
    PoolStats,
    Stream,
    BackendUnavailableError,
    CompileError,
    FatalDeviceError,
    HostFallbackWarning,
    OutOfMemoryError,
):
    _public.__module__ = __name__

_stored_form.refuse_to_store(Arena, Captured, Event, Pipeline, Pool, Profile, Stream, Task)
_integrations.install_when_imported()


def load_ipython_extension(shell: object) -> None:
    """`%load_ext xarrgpu`: from now on, the cells and the user's modules get xarrgpu for NumPy."""
    _numpy_imports.redirect()


def unload_ipython_extension(shell: object) -> None:
    _numpy_imports.stop_redirecting()


def __getattr__(name: str) -> _typing.Any:
    for backend, class_name in _natives.CLASS_NAMES.items():
        if name == class_name:
            return _natives.native_class(backend)
    return _stand_ins.missing(_numpy, name)
