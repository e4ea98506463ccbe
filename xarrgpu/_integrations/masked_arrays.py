"""Lets a `MaskedArray` of our arrays change its mask, and its data once their source is gone.

Without this, both stay read-only.
"""

from __future__ import annotations

import sys
from typing import Any

from xarrgpu._array.consumers import is_for_the_host
from xarrgpu._array.ndarray import ndarray
from xarrgpu._integrations.host_calls import call_with_copies
from xarrgpu._integrations.patching import Function, find, redirect


def _construct(theirs: Function, args: Any, options: Any) -> Any:
    has_ours = any(isinstance(each, ndarray) for each in (*args, *options.values()))
    if has_ours and not is_for_the_host(sys._getframe()):
        return call_with_copies(theirs, args, options, "numpy.ma")
    return theirs(*args, **options)


redirect(getattr(find("numpy.ma.MaskedArray"), "__new__", None), _construct)
