"""One entry of a profile."""

from __future__ import annotations

from dataclasses import dataclass

from xarrgpu._runtime.device import Device
from xarrgpu._runtime.observing import Kind
from xarrgpu._runtime.stream import Stream

HOST_KINDS = ("compile", "fallback")


@dataclass(frozen=True)
class ProfileRecord:
    """A piece of work. `start` and `end` are in seconds from the start of the profile.

    They are the device's times, except for the kinds `compile` and `fallback`.
    """

    kind: Kind
    name: str
    device: Device
    stream: Stream
    start: float
    end: float
    # The bytes that it had to read and write.
    nbytes: int
    # The seconds that the host spent in enqueuing it, or in doing it.
    host_time: float

    @property
    def duration(self) -> float:
        """In seconds."""
        return self.end - self.start
