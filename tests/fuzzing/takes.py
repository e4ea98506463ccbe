"""A *plot* is a program's steps. A *take* runs it with its own sizes, values and timing.

A kernel's key holds none of those, so further takes of a plot compile little.
"""

import contextlib
import math
import random
from dataclasses import dataclass, field
from typing import NamedTuple

from fuzzing.rarities import Rarities
from fuzzing.twins import Fault, Twins, Unsuitable


class Sizes(NamedTuple):
    shapes: tuple
    # No step makes an array of more elements.
    limit: int


# The CPU backend compiles its kernels from 2**17 elements.
SMALL = Sizes(((4, 4), (5, 5), (7, 3), (24,), (3, 4, 3), (33, 33)), 2**17 - 1)
# From 64 KiB the engine treats arrays differently. Here even most masks are that large.
LARGE = Sizes(((256, 256), (301, 301), (300, 260), (90_001,), (25_000, 3)), 2**17 - 1)
# The CPU backend cuts a line from 2**19 elements, and a GPU's scan of int64 has more tiles than it
# looks back over from 2**20.
HUGE = Sizes(((400, 400), (750, 750), (1_100_000,), (90_000, 3), (2, 530_000), (40, 64, 70)), 2**22)


class Mode(NamedTuple):
    sizes: Sizes
    streams: bool = False
    stress: bool = False


@dataclass
class Plot:
    salt: str
    # Each step's name and seed.
    steps: list = field(default_factory=list)
    takes: int = 0


class Take:
    """Reports to a campaign, whose fault it sets if there is one."""

    def __init__(self, plot, campaign):
        self.plot, self.campaign, self.mode = plot, campaign, campaign.mode
        plot.takes += 1
        self.twins = Twins(campaign.journal)
        self.writer = writer = Rarities(self.twins, campaign, self.mode.sizes.limit)
        self.timing = random.Random(f"{plot.salt} timing {plot.takes}")
        self.steps_taken = 0
        writer.random.seed(plot.salt)
        writer.numbers.seed(f"{plot.salt} numbers {plot.takes}")
        # Work on shared memory is not deferred, so most programs have none.
        self.shares = writer.chance(0.3)
        self.interrupts = plot.takes > 1 and self.timing.random() < 0.3
        shape = writer.random.choice(self.mode.sizes.shapes)
        with self._noting_faults():
            if self.mode.stress:
                writer.aside(f"stress({self.timing.getrandbits(32)})")
            writer.begin(shape if plot.takes == 1 else _stretched(shape, writer.numbers))

    def step(self, name, number):
        writer = self.writer
        self.steps_taken += 1
        writer.random.seed(f"{self.plot.salt} {self.steps_taken} {number}")
        with self._noting_faults():
            if self.mode.streams and self.timing.random() < 0.4:
                self._switch_stream()
            if self.interrupts and self.timing.random() < 0.15:
                writer.aside(f"evaluate({self.timing.choice(writer.arrays())})")
            if self.shares and writer.chance(0.3):
                self._share()
            getattr(writer, name)()
            writer.tidy()

    def close(self):
        with self._noting_faults(), contextlib.closing(self.twins), self._noting_faults():
            if not self.campaign.fault:
                self.writer.finish()

    def _switch_stream(self):
        # Leaving a stream launches its pending arrays, and entering another inside it does not.
        if self.timing.random() < 0.7:
            self.writer.aside("leave()")
        if self.timing.random() < 0.8:
            self.writer.aside(f"enter({self.timing.randrange(3)})")
        if self.timing.random() < 0.1:
            self.writer.aside(f"follow({self.timing.randrange(3)})")
        if self.mode.stress and self.timing.random() < 0.5:
            self.writer.aside("lag()")

    def _share(self):
        foreign = self.writer.pick("e")
        if foreign and self.mode.stress and self.timing.random() < 0.5:
            self.writer.aside(f"lag({foreign})")
        self.writer.share(foreign)

    @contextlib.contextmanager
    def _noting_faults(self):
        try:
            yield
        except Unsuitable:
            self.campaign.refused += 1
        except Fault as fault:
            self.campaign.fault = self.campaign.fault or fault


def _stretched(shape, numbers):
    """Lengthen the axes of more than three elements, and keep equal ones equal."""
    room = 1.3 ** (1 / sum(n > 3 for n in shape))
    factor = numbers.uniform(1, room) if math.prod(shape) > 2000 else numbers.uniform(1, 2.5)
    return tuple(round(n * factor) if n > 3 else n for n in shape)
