"""Finds out which library is converting an array, to announce its download or to spare it one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING
from weakref import ref

from xarrgpu._array.builtin_callers import package_called
from xarrgpu._callers import (
    is_within,
    library_frames,
    module_of,
    package_of,
    stack,
    user_frame,
)
from xarrgpu._dtypes import HostArray
from xarrgpu._engine.facts import facts_about
from xarrgpu._errors import format_bytes, user_stack_level
from xarrgpu._functions.fallback import BULK_BYTES, warn_once
from xarrgpu._runtime import capturing, strictness

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# These convert one argument several times, and write to none.
_PLOTTING = ("matplotlib", "mpl_toolkits", "seaborn")
# All that these do with an array is to draw it or to store it.
_OUTPUT = (*_PLOTTING, "PIL", "h5py", "imageio", "netCDF4", "scipy.io", "tifffile", "zarr")
_QUIET = (*_OUTPUT, "_pytest", "bokeh", "pandas.plotting", "plotly", "soundfile", "xarray.plot")
# A function whose name starts so is called in order to download.
_QUIET_NAMES = (
    *("__array__", "__repr__", "_repr_", "as_numpy", "assert", "dump", "imsave", "imshow"),
    *("imwrite", "plot", "save", "to_", "values", "write"),
)
_MOST_KEPT = 64
# These pass NumPy's results to compiled code. Their Array API modes call our functions directly.
_HOST_PREFIXES = tuple(f"{name}." for name in (*_OUTPUT, "scipy", "skimage", "sklearn"))
_PLOTTING_PREFIXES = tuple(f"{name}." for name in _PLOTTING)


def is_for_the_host(frame: FrameType | None) -> bool:
    """Tell whether a library that needs NumPy's arrays has made this call, or had NumPy make it."""
    return _is_called_by(frame, _HOST_PREFIXES)


def is_for_a_plot(frame: FrameType | None) -> bool:
    return _is_called_by(frame, _PLOTTING_PREFIXES)


def _is_called_by(frame: FrameType | None, prefixes: tuple[str, ...]) -> bool:
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        if not module.startswith(("numpy.", "xarrgpu.")):
            return module.startswith(prefixes)
        frame = frame.f_back
    return False


def announce(nbytes: int, consumer: str | None = None) -> None:
    """Warn once for the user's line, if a library other than NumPy has caused a bulk download."""
    if nbytes < BULK_BYTES:
        return
    here = sys._getframe()
    frames, own = library_frames(here), user_frame(here)
    # An installed package that uses xarrgpu by name knows what it converts.
    if frames and any(each is sys.modules["xarrgpu"] for each in [*frames[0].f_globals.values()]):
        return
    if any(is_within(module_of(each), _QUIET) for each in frames):
        return
    frames = [each for each in frames if package_of(each) != "numpy"]
    if frames:
        consumer, name = consumer or package_of(frames[-1]), frames[-1].f_code.co_name
    elif consumer is None and own is not None:
        consumer, name = package_called(own)
    else:
        name = ""
    if consumer is None or name.startswith(_QUIET_NAMES) or is_within(consumer, _QUIET):
        return
    place = own or (frames[-1] if frames else here)
    message = (
        f"{consumer} downloaded {format_bytes(nbytes)} from the device, to work on the host. "
        "If that is meant, pass it xarrgpu.asnumpy(x)."
    )
    warn_once((place.f_code.co_filename, place.f_lineno), message, partial(_level_of, place))


def _level_of(place: FrameType) -> int:
    # This call also keeps a recipe from skipping the warning.
    user_stack_level()
    return [*stack(sys._getframe())].index(place)


class _Kept:
    """An array's facts hold it, so a write or the array's death drops the copy."""

    def __init__(self, host: HostArray) -> None:
        self.host: HostArray | None = host


class _Plot:
    """The downloads of the latest call of a plotting library."""

    def __init__(self) -> None:
        self._call: object = None
        self._kept: list[ref[_Kept]] = []

    def download(self, x: ndarray, fetch: Callable[[ndarray], HostArray]) -> HostArray:
        caller = user_frame(sys._getframe())
        call = caller and (id(caller), caller.f_lasti)
        if call != self._call or len(self._kept) >= _MOST_KEPT:
            earlier, self._kept, self._call = self._kept, [], call
            for kept in filter(None, [each() for each in earlier]):
                kept.host = None
        facts = facts_about(x)
        host: HostArray | None = facts[_Kept].host if _Kept in facts else None
        if host is None:
            facts[_Kept] = kept = _Kept(host := fetch(x))
            self._kept.append(ref(kept))
        return host


_plot = _Plot()


def shared_download(x: ndarray, fetch: Callable[[ndarray], HostArray]) -> HostArray | None:
    """Return the copy that all of a plot's conversions of `x` share, if a plot is asking."""
    if not x.ndim or not is_for_a_plot(sys._getframe()):
        return None
    is_watched = strictness.guard() is not None or capturing.current() is not None
    return None if is_watched else _plot.download(x, fetch)
