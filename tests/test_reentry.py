"""Finalisers and signals' handlers may use arrays, wherever they cut into one of our calls."""

import gc
import random
import signal
import time

import numpy as np
import pytest
from support import assert_same

import xarrgpu as xg

pytestmark = pytest.mark.only("cpu")

TURNS = 800


class Loop:
    """It has updates, deferred values, cuts and reads. Intruders share its arrays."""

    def __init__(self):
        self.x, self.count = xg.asarray(np.arange(4)), xg.zeros(4, int)
        self.intrusions, self.additions, self.errors = 0, TURNS, []

    def run(self, before_turn):
        expected, held = np.arange(4), self.x + 0
        for turn in range(TURNS):
            before_turn()
            before, y = expected, self.x * 3 + 1
            self.x += y[::-1]
            self.count += 1
            if turn % 50 < 20:
                assert_same(held, before)
            expected, held = before + (before * 3 + 1)[::-1], self.x + 0
        return expected

    def intrude(self, way):
        self.intrusions += 1
        try:
            if way == "write through" and self.intrusions == 1:
                # The device then has it too.
                xg.evaluate(self.count + xg.zeros((100, 4), int))
            if way == "own arrays":
                assert (xg.arange(4) * 2).get()[1] == 2
            elif way == "read":
                self.x.sum().get()
            else:
                self.count.__iadd__(1)
                self.additions += 1
        except Exception as error:
            self.errors.append(repr(error))

    def check(self, expected):
        assert self.intrusions > 100
        assert_same(self.x, expected)
        assert_same(self.count, np.full(4, self.additions))


WAYS = pytest.mark.parametrize(
    "way",
    [
        *("own arrays", "read", "write"),
        *[pytest.param(way, marks=pytest.mark.known) for way in ("write known", "write through")],
    ],
)


@WAYS
def test_a_finaliser_may_use_arrays(fresh_device, way):
    loop, dice, thresholds = Loop(), random.Random(0), gc.get_threshold()

    class Cycle:
        def __del__(self):
            loop.intrude(way)

    def litter():
        gc.set_threshold(dice.randrange(1, 30))
        cycle = Cycle()
        cycle.itself = cycle

    # Collections then pass over the new objects alone.
    gc.freeze()
    try:
        expected = loop.run(litter)
    finally:
        gc.set_threshold(*thresholds)
        gc.collect()
        gc.unfreeze()
    assert loop.errors == []
    loop.check(expected)


@WAYS
def test_a_handler_that_uses_arrays_spoils_nothing(fresh_device, way):
    loop, dice, is_armed = Loop(), random.Random(0), False

    def handle(*_):
        nonlocal is_armed
        loop.intrude(way)
        is_armed = False

    def arm():
        nonlocal is_armed
        if not is_armed:
            is_armed = True
            signal.setitimer(signal.ITIMER_REAL, dice.uniform(1e-6, 1e-4))
        # Python 3.11 misses a signal that one of BLAS's threads took, until it lets go of the GIL.
        time.sleep(0)

    former = signal.signal(signal.SIGALRM, handle)
    try:
        expected = loop.run(arm)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, former)
    assert [error for error in loop.errors if "was just starting" not in error] == []
    loop.check(expected)
