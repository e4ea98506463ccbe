"""The state machine with which Hypothesis chooses each program's steps."""

import contextlib
import textwrap
from dataclasses import dataclass
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from fuzzing.shrinking import shrink
from fuzzing.statements import STEPS, Statements
from fuzzing.twins import Fault, Twins, Unsuitable

SMALL_SHAPES = ((4, 4), (5, 5), (7, 3), (24,), (3, 4, 3), (33, 33))
# From 64 KiB the engine treats arrays differently. Here even most masks are that large, and most
# arrays exceed the blocks of 2**16 elements in which the CPU backend would hide an overlap.
LARGE_SHAPES = ((256, 256), (301, 301), (300, 260), (90_001,), (25_000, 3))
# A run of Hypothesis cannot be ended early, so a campaign is many short ones.
PROGRAMS_IN_A_RUN = 30
SEEDS = st.integers(0, 2**32 - 1)


class Mode(NamedTuple):
    shapes: tuple
    streams: bool = False
    stress: bool = False


MODES = {
    "small": Mode(SMALL_SHAPES),
    "large": Mode(LARGE_SHAPES),
    "small-streams": Mode(SMALL_SHAPES, streams=True),
    "small-stress": Mode(SMALL_SHAPES, streams=True, stress=True),
    "large-stress": Mode(LARGE_SHAPES, streams=True, stress=True),
}


@dataclass
class Tally:
    seed: int
    wanted: int
    fault: Fault | None = None
    programs: int = 0
    operations: int = 0
    comparisons: int = 0
    refused: int = 0

    def is_over(self):
        return self.fault is not None or self.operations >= self.wanted

    def count(self, line, accepted):
        if not accepted:
            self.refused += 1
        elif line.startswith("see"):
            self.comparisons += 1
        elif not line.startswith(("del ", "enter", "leave", "lag", "stress")):
            self.operations += 1


class Programs(RuleBasedStateMachine):
    """Has a rule for each step. A rule draws only a seed, since a draw costs more than a line.

    A fault goes to the tally and not to Hypothesis, in whose replay a race might not recur.
    """

    def __init__(self, mode, tally):
        super().__init__()
        self.mode, self.tally = mode, tally
        self.twins, self.writer = Twins(), None

    @initialize(number=SEEDS)
    def start(self, number):
        if self.tally.is_over():
            return
        self.tally.programs += 1
        # Hypothesis likes to vary a program only slightly, which would waste most of them.
        self.salt = f"{number} {self.tally.seed} {self.tally.programs}"
        self.writer = writer = Statements(self.twins, self.tally)
        writer.random.seed(self.salt)
        # Work on shared memory is not deferred, so most programs have none.
        self.shares = writer.chance(0.3)
        with self._noting_faults():
            if self.mode.stress:
                writer.run(f"stress({number})")
            writer.begin(writer.random.choice(self.mode.shapes))

    def take(self, step, number):
        if self.tally.is_over():
            return
        writer = self.writer
        writer.random.seed(f"{self.salt} {len(self.twins.lines)} {number}")
        with self._noting_faults():
            if self.mode.streams and writer.chance(0.4):
                writer.switch_stream(lags=self.mode.stress)
            if self.shares and writer.chance(0.2):
                writer.share()
            getattr(writer, step)()
            writer.tidy()

    def teardown(self):
        with contextlib.closing(self.twins), self._noting_faults():
            if self.writer and not self.tally.fault:
                self.writer.finish()

    @contextlib.contextmanager
    def _noting_faults(self):
        try:
            yield
        except Unsuitable as error:
            self.tally.count(str(error), accepted=False)
        except Fault as fault:
            self.tally.fault = fault


def _rule_for(step):
    def take(self, number):
        self.take(step, number)

    take.__name__ = step
    return rule(number=SEEDS)(take)


for _step in STEPS:
    setattr(Programs, _step, _rule_for(_step))


def fuzz(mode, operations, first_seed=0, steps=25):
    """Run programs on the current device until `operations` are done. Raise the first Fault."""
    tally = Tally(first_seed, operations)
    while not tally.is_over():
        choices = settings(
            max_examples=min(PROGRAMS_IN_A_RUN, 2 + (operations - tally.operations) // steps),
            stateful_step_count=steps,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        factory = seed(f"{first_seed} {tally.programs}")(lambda: Programs(mode, tally))
        run_state_machine_as_test(factory, settings=choices)
    if tally.fault:
        raise tally.fault
    return tally


def report(fault: Fault):
    """Describe a fault, with the shortest program that was found to show it."""
    shortest = shrink(fault)
    program = textwrap.indent("\n".join(shortest.lines), "    ")
    return f'{shortest.reason}\n\nfuzzing.twins.replay("""\n{program}\n""")'
