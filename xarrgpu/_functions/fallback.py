"""Work that goes through the host, and the warning that says so."""

from __future__ import annotations

import warnings

from xarrgpu._errors import HostFallbackWarning, user_stack_level

_announced: set[str] = set()


def announce(name: str, reason: str) -> None:
    """Warn, once for each function, that `name` copies its arrays to the host and back."""
    if name not in _announced:
        message = f"{name} runs on the host, on copies of its arrays: {reason}."
        warnings.warn(message, HostFallbackWarning, stacklevel=user_stack_level())
        # Not reached while the warning is an error, so then every call raises.
        _announced.add(name)
