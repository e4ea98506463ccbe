"""A campaign of programs, and the state machine with which Hypothesis chooses their steps."""

import contextlib
import math
import random
import time
from operator import attrgetter

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import xarrgpu as xg
from fuzzing.statements import STEPS
from fuzzing.takes import Plot, Take

# A run of Hypothesis cannot be ended early, so a campaign is many short ones.
PLOTS_IN_A_RUN = 30
SEEDS = st.integers(0, 2**32 - 1)
# Some are taken again in any case, which meets whatever was remembered for other sizes.
PLOTS_TO_A_RETAKE = 4
# Without a deadline, plots are taken again until there are so many operations to a kernel.
OPERATIONS_TO_A_KERNEL = 15
# With one, until the campaign is on course to end after this share of its time.
PLANNED_SHARE = 0.85
# From here it is not compiling that makes it late.
MOST_TO_A_KERNEL = 40


class Campaign:
    """Runs programs on the current device. It ends after `wanted` operations or `seconds`.

    Before each line, the program so far is in the open file `journal`.
    """

    def __init__(self, seed, wanted, seconds=None, steps=25, journal=None):
        self.seed, self.wanted, self.seconds = seed, wanted, seconds
        self.steps, self.journal = steps, journal
        self.plots, self.fault = [], None
        self.operations = self.comparisons = self.refused = self.first_operations = 0
        self._runtime, self._start = xg.Device()._runtime, time.monotonic()
        self._kernels, self._held = 0, len(self._runtime.kernels)

    def run(self, mode, until=1):
        """Go on in `mode` until that share of the campaign is over. Raise the first Fault."""
        self.mode, self._until = mode, until
        while self.needs_plot():
            left = self.wanted * until - self.operations
            choices = settings(
                max_examples=int(min(PLOTS_IN_A_RUN, 2 + left / self.steps)),
                stateful_step_count=self.steps,
                phases=[Phase.generate],
                database=None,
                deadline=None,
                suppress_health_check=list(HealthCheck),
            )
            factory = seed(f"{self.seed} {len(self.plots)}")(lambda: Plots(self))
            run_state_machine_as_test(factory, settings=choices)
        if self.fault:
            raise self.fault
        return self

    def needs_plot(self):
        """Take the old plots again while compiling costs too much, and tell whether to go on."""
        while not self.is_over() and self.plots and self._is_behind():
            plot = min(self.plots, key=attrgetter("takes"))
            with contextlib.closing(Take(plot, self)) as take:
                for step in plot.steps:
                    if not self.must_stop():
                        take.step(*step)
        return not self.is_over()

    def is_over(self):
        progress = max(self.operations / self.wanted, self._time_used())
        return self.fault is not None or progress >= self._until

    def must_stop(self):
        return self.fault is not None or self._time_used() >= 1 or self.operations >= self.wanted

    def counts(self):
        return {
            "operations": self.operations,
            "takes": self._takes(),
            "programs": len(self.plots),
            "first_operations": self.first_operations,
            "comparisons": self.comparisons,
            "kernels": self.kernels(),
        }

    def kernels(self):
        """Return how many it has compiled or loaded. A device forgets them all at some number."""
        held = len(self._runtime.kernels)
        self._kernels += held - self._held if held >= self._held else held
        self._held = held
        return self._kernels

    def _time_used(self):
        return (time.monotonic() - self._start) / (self.seconds or math.inf)

    def _takes(self):
        return sum(plot.takes for plot in self.plots)

    def _is_behind(self):
        if self._takes() < len(self.plots) + len(self.plots) // PLOTS_TO_A_RETAKE:
            return True
        if self.seconds and self.wanted < math.inf:
            is_late = self.operations / self.wanted < self._time_used() / PLANNED_SHARE
            return is_late and self.operations < MOST_TO_A_KERNEL * self.kernels()
        return self.operations < OPERATIONS_TO_A_KERNEL * self.kernels()


class Plots(RuleBasedStateMachine):
    """Has a rule for each step. A rule draws only a seed, since a draw costs more than a line.

    A fault goes to the campaign and not to Hypothesis, in whose replay a race might not recur.
    """

    def __init__(self, campaign):
        super().__init__()
        self.campaign, self.take, self.last_rule = campaign, None, None

    @initialize(number=SEEDS)
    def start(self, number):
        campaign = self.campaign
        if campaign.needs_plot():
            # Hypothesis likes to vary a program only slightly, which would waste most of them.
            campaign.plots.append(Plot(f"{number} {campaign.seed} {len(campaign.plots)}"))
            self.operations_before = campaign.operations
            self.take = Take(campaign.plots[-1], campaign)

    def step(self, name, number):
        if self.take is None or self.campaign.must_stop():
            return
        plot, is_repeated, self.last_rule = self.take.plot, name == self.last_rule, name
        dice = random.Random(f"{plot.salt} {len(plot.steps)}")
        # A run's first examples have one rule or two, and a shard may have time for no others.
        if is_repeated or dice.random() < 0.3:
            name = dice.choice(STEPS)
        plot.steps.append((name, number))
        self.take.step(name, number)

    def teardown(self):
        if self.take:
            self.take.close()
            self.campaign.first_operations += self.campaign.operations - self.operations_before


def _rule_for(name):
    def step(self, number):
        self.step(name, number)

    step.__name__ = name
    return rule(number=SEEDS)(step)


for _name in STEPS:
    setattr(Plots, _name, _rule_for(_name))
