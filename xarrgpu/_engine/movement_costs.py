"""The part of the cost model that weighs computing a value at other indices against storing it.

*Work* is counted for each of a kernel's positions, in additions.
"""

from __future__ import annotations

from xarrgpu._engine.costs import Target
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import Program

# A tape that takes more single elements of a buffer, or writes more of its parts, loops over it.
MOST_ELEMENTS = 12
MOST_PARTS = 48
# Of one buffer.
MOST_PATCHES = 16
# A state that a loop extends and views is stored after so many turns, so that its kernels repeat.
MOST_TURNS = 3
# Of views and patches, one inside another.
DEEPEST = 48
# A tape is fused at most so often, each time with fewer patches.
ROUNDS = 4
# Costly derivations are worked out for so many other distances, before a cautious schedule takes
# over. Each of the several times for a new size counts less, since a program may well have many.
PATIENCE = 12
PATIENCE_FOR_A_SIZE = 1 / 32

_WAITING_TURNS = 4
_MOST_COMPONENTS = 32
_WORK_OF_A_BYTE = 3
# So much hides behind the wait for memory, in a kernel that must run anyway.
FREE_WORK = 24
# A launch takes as long as this much work at one position.
_WORK_OF_A_LAUNCH = {False: 1 << 23, True: 1 << 16}
# More would cost time to compile, whatever it saves.
_MOST_FOR_A_LAUNCH = 64
_MOST_REPEATED = 256
_PATCH_WORK = 16
_WORK = {ops.LOAD: 2, ops.OFFSET: 1, ops.GATHER: 4}


def work_of(operation: ops.Operation) -> int:
    return _WORK.get(operation) or operation.cost * (_WORK_OF_A_BYTE if operation.cost > 2 else 1)


def launch_work(target: Target) -> int:
    return _WORK_OF_A_LAUNCH[target.is_host]


def allowance(launch: int, positions: int) -> int:
    """Return the work that a kernel may add to spare a launch."""
    work = min(launch >> max(positions - 1, 0).bit_length(), _MOST_FOR_A_LAUNCH)
    return work if work >= 8 else 0


def share(size: int, whole: int) -> float:
    """Return the power of two that stands for a ratio of sizes."""
    powers = [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8]
    return max([0, *[power for power in powers if 4 * size > 3 * power * whole]])


def pass_work(itemsize: int, share: float) -> float:
    """Return the work that takes as long as storing elements and loading them again."""
    return 2 * _WORK_OF_A_BYTE * itemsize * share


def is_better_stored(
    works: tuple[float, float], copies: float, itemsize: int, share: float, allowance: int
) -> bool:
    """Weigh a value that a kernel computes in several copies. `works` are of all, and of one.

    It has `share` times as many elements as that kernel has positions. `itemsize` is halved
    for one that will be stored in any case.
    """
    total, once = works
    extra = total - once * share - copies * _WORK[ops.LOAD]
    return extra > pass_work(itemsize, share) + allowance or total - once > _MOST_REPEATED


def own_work(program: Program, is_patch: bool, is_rolled: bool) -> int:
    """Estimate the work of a program without its loads. In a roll, its offsets take divisions."""
    operations = [node.operation for node in program.nodes if node.operation is not ops.LOAD]
    divisions = operations.count(ops.OFFSET) * work_of(ops.FLOOR_DIVIDE) * is_rolled
    return _PATCH_WORK if is_patch else sum(map(work_of, operations)) + divisions


def most_viewed_work(copies: float, itemsize: int, allowance: int) -> float:
    """Return the work beyond which a value is plainly better stored. Copies may share half."""
    return (2 * pass_work(itemsize, 1) + allowance) / (copies - 1)


def is_too_derived(evaluations: int, statements: int, elements: int, target: Target) -> bool:
    """Tell whether a loop could not afford so many derivations and guards for each of its tapes."""
    return evaluations > 64 + 2 * statements + 64 * elements // launch_work(target)


def may_wait(writes: int, parts: int) -> bool:
    """Tell whether so many like writes may wait for another, in a buffer of so many such parts."""
    return writes < (parts if _WAITING_TURNS < parts <= _MOST_COMPONENTS else _WAITING_TURNS)


def is_bulk(share: float, allowance: int) -> bool:
    """Tell whether storing all of an array beats storing a share of it twice."""
    return share >= (1 / 8 if is_small(allowance) else 1 / 2)


def is_small(allowance: int) -> bool:
    """Tell whether a pass over an array costs less than a launch."""
    return 2 * allowance >= _MOST_FOR_A_LAUNCH
