"""Decides when compiling pays. Until then, work runs in a slower form that has the same bits.

Times are estimates in seconds and never read from a clock, so every run decides alike.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache

from xarrgpu import _settings
from xarrgpu._backends import disk_cache
from xarrgpu._backends.base import Place
from xarrgpu._kernels.host_blocks import Work
from xarrgpu._kernels.host_compiling import DEVICELESS
from xarrgpu._kernels.llvm_draws import is_draw
from xarrgpu._kernels.llvm_source import loops_for
from xarrgpu._kernels.program import Program
from xarrgpu._threads.interrupts import suppress

# From this many positions, numba compiles a program at first sight, unless that is a habit.
LARGE_SIZE = 3 << 18
# The same for a nest.
_NESTED_SIZE = 1 << 18
_MOST_CREDIT = 16.0
# numba takes seconds over more nodes, and a nest computes such a program as fast.
_NUMBA_NODES = 160


@lru_cache(4096)
def _steps(program: Program) -> int:
    """A random draw is made of many."""
    return sum(1 + 3 * each.cost * is_draw(each) for each, _, _ in program.nodes)


def numpy_seconds(program: Program, size: int) -> float:
    return 3e-6 + 1e-6 * _steps(program) + 5e-10 * size * (program.cost + 1)


def seconds_without_numba(program: Program, size: int) -> float:
    """A nest has taken over by the time that numba might, and does arithmetic about as fast."""
    if loops_for(program) is None:
        return numpy_seconds(program, size)
    return 5e-10 * size * (program.cost / 16 + 1)


def is_left_to_nests(program: Program) -> bool:
    return len(program.nodes) > _NUMBA_NODES and loops_for(program) is not None


class Compiler:
    def __init__(
        self,
        seconds: float,
        node_seconds: float,
        start: Callable[[], float],
        leverage: float,
        at_once_from: int,
    ) -> None:
        """`start` gives the time to load it, which the work of all programs pays for together.

        Compiling may take `leverage` times as long as the work that it would have sped up.
        """
        self._seconds, self._node_seconds, self._start = seconds, node_seconds, start
        self.leverage, self.at_once_from, self.spent = leverage, at_once_from, 0.0
        self.account_of = lru_cache(4096)(self._open)

    def price(self, program: Program) -> float:
        # Many operands compete for registers.
        steps = len(program.nodes) + len(program.input_dtypes) ** 2 // 8
        return self._seconds + self._node_seconds * steps

    def _open(self, program: Program, variant: Hashable) -> Account:
        return Account(self, self.price(program))

    def is_worth_starting(self) -> bool:
        return self.spent * self.leverage >= self._start()


class Account:
    """The work that one kernel would have done, at any size."""

    __slots__ = ("_spent", "compiler", "is_compiled", "price")

    def __init__(self, compiler: Compiler, price: float) -> None:
        self.compiler, self.price, self._spent, self.is_compiled = compiler, price, 0.0, False

    def pays(self, seconds: float) -> bool:
        """Count a launch that is about to start. A first one must pay for the compiling alone."""
        worth = (self._spent + seconds) * self.compiler.leverage if self._spent else seconds
        self._spent += seconds
        self.compiler.spent += seconds
        return self.is_compiled or (worth >= self.price and self.compiler.is_worth_starting())


@cache
def _has_numba_kernels_on_disk() -> bool:
    return any(path.endswith(".numba") for *_, path in disk_cache.contents(_settings.cache_dir()))


def has_numba_started() -> bool:
    return bool(DEVICELESS)


def _numba_start() -> float:
    """A first kernel needs numba itself, and the functions that all kernels share."""
    return 0.0 if has_numba_started() else 0.8 if _has_numba_kernels_on_disk() else 4.0


# LLVM takes about three times as long to load, which a short program hardly feels. A nest costs
# about as much as a schedule, so it is made early, and does not hold up a later run.
LLVM = Compiler(3e-3, 2e-4, lambda: 0.02, leverage=16, at_once_from=_NESTED_SIZE)
NUMBA = Compiler(0.1, 5e-3, _numba_start, leverage=4, at_once_from=LARGE_SIZE)


class Credit:
    """The time that compilers may yet spend on large work that has not been seen to repeat."""

    def __init__(self) -> None:
        self.seconds = _MOST_CREDIT

    def grants(self, account: Account, size: int, is_due: bool = False) -> bool:
        is_due |= size >= account.compiler.at_once_from
        if is_due and not account.is_compiled and self.seconds >= account.price:
            self.seconds -= account.price
            account.is_compiled = True
        return account.is_compiled

    def earn(self, seconds: float) -> None:
        self.seconds = min(self.seconds + seconds, _MOST_CREDIT)


CREDIT = Credit()


def tiered(
    account: Account, seconds: float, slow: Callable[[], Work], fast: Callable[[], Work]
) -> Work:
    """Return work that turns from its slow form to its fast one, once compiling that pays."""
    if account.is_compiled:
        return fast()
    current, is_settled = slow(), False

    def work(places: Sequence[Place], scalars: bytes) -> None:
        nonlocal current, is_settled
        if not is_settled and account.pays(seconds):
            is_settled = True
            # The slow form still serves.
            with suppress(Exception):
                current = fast()
                account.is_compiled = True
        current(places, scalars)

    return work
