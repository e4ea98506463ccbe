"""The exceptions and warnings that xarrgpu adds to NumPy's."""

import copy
import inspect
from types import FrameType

from xarrgpu._callers import redirected, user_frame

# Our context managers are entered through contextlib.
_OURS = ("xarrgpu", "contextlib")


class OutOfMemoryError(MemoryError):
    """A device or a pool cannot supply an allocation, even with its cache released.

    `requested`, `in_use` and `free` are byte counts.
    """

    def __init__(self, message: str, requested: int = 0, in_use: int = 0, free: int = 0) -> None:
        super().__init__(message)
        self.requested = requested
        self.in_use = in_use
        self.free = free


class BackendUnavailableError(RuntimeError):
    """A backend was asked for by name, and its library, driver or device is missing."""


class CompileError(RuntimeError):
    """A kernel did not compile. `source` holds its text and `log` the compiler's output."""

    def __init__(self, message: str, source: str = "", log: str = "") -> None:
        super().__init__(f"{message}\n{log}".rstrip())
        self.source = source
        self.log = log


class FatalDeviceError(RuntimeError):
    """A device has failed for good, as after a kernel's bad access. The process must restart."""


class HostOutputError(TypeError):
    """A function that writes to device arrays was given a NumPy array to write to."""


class HostOnlyError(TypeError, NotImplementedError):
    """No device can hold this data. As a NotImplementedError, it sends a public call to NumPy."""

    # Every message has this in it, since a fallback is given only the text.
    MARK = "not supported on a device"


class NoFloat64Error(TypeError):
    """NumPy would use float64 or complex128 without being told to, and the device lacks them."""


class HostFallbackWarning(UserWarning):
    """Work on a device array was done on the host."""


class StrictModeError(RuntimeError):
    """Under `xarrgpu.testing.strict`, code made an implicit download or fell back on the host."""

    __module__ = "xarrgpu.testing"


def without_traceback(error: BaseException) -> BaseException:
    """Return a copy to keep or to raise. A kept traceback would hold on to its frames' arrays."""
    try:
        copied = copy.copy(error)
    except Exception:
        return RuntimeError(describe(error))
    # Once Dask has loaded tblib, a copy has the traceback and the causes too.
    copied.__cause__ = copied.__context__ = None
    return copied.with_traceback(None)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def is_our_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _OURS


def user_line() -> tuple[str, int]:
    """Return the file and the number of the innermost line outside xarrgpu.

    Where NumPy's imports are redirected, that is the user's own line, if there is one.
    """
    frame = inspect.currentframe()
    while frame is not None and is_our_frame(frame):
        frame = frame.f_back
    frame = (user_frame(frame) if redirected else None) or frame
    return ("", 0) if frame is None else (frame.f_code.co_filename, frame.f_lineno)


_warnings = [0]


def warnings_given() -> int:
    return _warnings[0]


def user_stack_level() -> int:
    """Return the `stacklevel` at which the caller's warning names a line outside xarrgpu."""
    _warnings[0] += 1
    level, frame = 0, inspect.currentframe()
    while frame is not None and is_our_frame(frame):
        level, frame = level + 1, frame.f_back
    return level


def format_bytes(count: int) -> str:
    """Return a byte count in the largest binary unit that it fills."""
    units = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = min(max(count.bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{count / 1024**power:.1f} {units[power]}" if power else f"{count} bytes"
