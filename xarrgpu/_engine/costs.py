"""The cost model: where a tape is cut, how large a kernel grows, and what is stored.

Nothing here changes a result. What may be fused at all is for `schedule` to say.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import Program
from xarrgpu._runtime import pool as pools

# Tapes. One is cut between two statements, and where the next tape will start as it did.
SHORTEST_TAPE = 64
# A loop that branches by its data would meet a new sequence on each tape, unless those were short.
# Nested loops branch too, but mostly within so many places.
MOST_FORKS = 16
# From here any statement's end will do, and then any place at all.
LONG_TAPE = 128
LONGEST_TAPE = 1200
# One that only goes on with a single long formula is not cut before this.
LONG_FORMULA = 1024
# A shorter tape is cut where a loop of assignments ends, if it holds nothing else and this many.
SHORTEST_LOOP = 12
# Up to this length, a tape waits for a loop that fills a new array in parts.
LONGEST_FILLING = 512
# Ahead of a write, more deferred readers than this are stored apart: scheduling is quadratic.
MOST_READERS = 32
# After each so many deferred values, those that keep dead inputs alive are stored. So are the
# oldest beyond the second count, since each wait looks through them all.
DEFERRED_PER_SWEEP = 256
MOST_DEFERRED = 1024
# A tape whose reductions, calls and assignments go over this many elements starts at once.
WAITING_ELEMENTS = 1 << 25
# A tally takes about so many times as long for each element.
TALLY_WEIGHT = 4
# Later work may fuse with an assignment, so one counts in full only up to this size.
_COUNTED_ASSIGNMENT = 1 << 20
# Smaller ones are not counted: they take the host longer than the device.
COUNTED_ELEMENTS = 1 << 16
# This many parameters in a row about single elements are taken for a loop over elements.
ELEMENT_PARAMETERS = 64

# The host keeps, and computes with, arrays of up to this size. One fits any kernel's arguments.
KNOWN_BYTES = 960
# A longer chain of the host's results, with no read between, is a loop that a tape runs faster.
LONGEST_HOST_CHAIN = 256

# Kernels. These bounds are for registers and compilers, and `Target` adds the device's own.
MAX_INPUTS = 40
MAX_SCALAR_BYTES = 20 << 10
MAX_NODES = 2560
MAX_OUTPUTS = 32
# Each input has room for the strides of this many axes.
SAFE_RANK = 4
_LEAST_ARGUMENT_BYTES = 1024
# Of the integers by which a reduction finds its lines.
_INTEGER_BYTES = 96
# A user's kernel stores an operand that costs more, or a loop of calls would make ever larger ones.
USER_OPERAND_COST = 512

# Chains: reductions along the same lines, with their consumers. One has at most so many, whose
# items take so many bytes, and a step looks so far back for one to join.
MAX_FOLDS = 8
MAX_ITEM_BYTES = 80
CHAIN_WINDOW = 16
# The work that a chain may take on, and the other launches that one consumer may bring into it.
MAX_CHAIN_COST = 512
MOST_GATHERED = 2
# A single line has one group of threads, where a map of its own would have many.
MAX_SINGLE_LINE_COST = 48
# From here a reduction of long lines has threads enough to do a map's work as fast as a map.
STREAMING_ELEMENTS = 1 << 21
# So many later statements are searched for what becomes of a short reduction's results.
FORESIGHT = 32

# Masks and indices. Up to this size of a mask, a wait costs more than a pass over it.
SMALL_MASK = 1 << 20
# What an uncounted mask chose may keep whole arrays, so the oldest masks are counted beyond this.
MOST_UNCOUNTED = 16
# A mask from which so many arrays came without an assignment will likely be counted in the end.
MOST_CHOSEN = 48
# Of large arrays that are kept only for what an uncounted mask may choose from them.
MOST_HOARDED = 2
# Of the flags from which a large mask's share of true ones is estimated.
MASK_SAMPLES = 4093
# A result that would keep more than this many times its own size moves to a block of its own.
MAX_SLACK = 4
# Places, which last no longer than their mask, may keep this much in any case.
SPARE_PLACES_BYTES = 1 << 16
# The host finds the bounds of this many uploaded integers in a few microseconds.
BOUNDED_ON_UPLOAD = 1 << 14

# A scanning thread holds many positions at once; beyond these, it would run out of registers.
SCAN_INPUT_BYTES = 16
SCAN_COST = 48
# With a user's operator it holds fewer if need be, since the order need not match another scan's.
CUSTOM_SCAN_COST = 256

# A schedule whose new buffers take more is not replayed in batches, which take all at the start.
REPLAYED_BYTES = 64 << 20
# Nor is one whose launches each move this much. With fewer launches, a run gains little.
_LONG_LAUNCH_BYTES = 64 << 20
FEW_LAUNCHES = 6

# Below this many elements, all sizes are scheduled alike: launches and compiles are all the cost.
SMALL_ELEMENTS = 1 << 13
# From this cost, a value is stored rather than recomputed all along a broadcast.
COSTLY = 8
# Arithmetic up to this cost hides behind the wait for memory, on a GPU and on the host.
_FREE_COST = {False: 16, True: 4}
# On a GPU, moving this much more costs less than a launch.
NEGLIGIBLE_BYTES = 1 << 23
# From this many nodes, a value that keeps growing is stored, or each kernel would be a new one.
_LONG = 16
_SHORT = 6
# From this many, a small value is stored rather than copied into the code of later kernels.
_LONG_CODE = 64
_MOST_DEFERRED_PARTS = 1 << 14
# A value that a loop extends between its flushes is stored from this many nodes.
_LONGEST_CARRIED = 128
# Above one, since a cached block may be a quarter larger than the array in it.
_HOARDING_RATIO = 1.3
_SMALL_BYTES = 4096
MOST_RECOMPUTED = 3
# Of the values in a kernel, the last so many that are wanted are weighed for storing.
MOST_CANDIDATES = 24
# A formula of up to so many values is quickly weighed.
FEW_VALUES = 32
# A download of this many bytes costs about as much as one of a single element.
_BYTES_PER_READ = 1 << 16
_LARGEST_MIRROR = 1 << 24

# Views and patches. *Work* is counted for each of a kernel's positions, in additions.
# A tape that takes more single elements of a buffer, or writes more of its parts, loops over it.
MOST_ELEMENTS = 12
MOST_PARTS = 48
# Of one buffer.
MOST_PATCHES = 16
# So many turns of a loop over a buffer's parts share a kernel, unless it has only a few parts.
_WAITING_TURNS = 4
MOST_COMPONENTS = 32
# A state that a loop extends and views is stored after so many turns, so that its kernels repeat.
MOST_TURNS = 3
# Of views and patches, one inside another.
DEEPEST = 48
# A formula that computes its values more often, on average, is weighed before it grows further.
MOST_COPIES = 4
# A tape is fused at most so often, each time with fewer patches.
ROUNDS = 4
# Costly derivations are worked out for so many other distances, before a cautious schedule takes
# over. Each of the several times for a new size counts less, since a program may well have many.
PATIENCE = 12
PATIENCE_FOR_A_SIZE = 1 / 32

_WORK_OF_A_BYTE = 3
# So much hides behind the wait for memory, in a kernel that must run anyway.
FREE_WORK = 24
# Repeated work is mostly loads that hit the cache, and integers, of which a GPU hides more.
FREE_REPEATED_WORK = 48
# No launch is made to spare each position so little, however small the stored value is.
_TRIFLING_WORK = 2
# A launch takes as long as this much work at one position.
_WORK_OF_A_LAUNCH = {False: 1 << 23, True: 1 << 16}
# More would cost time to compile, whatever it saves.
_MOST_FOR_A_LAUNCH = 64
_MOST_REPEATED = 256
# Of a patched value that a roll computes.
MOST_GATHERED_WORK = 192
# Of a patch with its windows. A view keeps few of those that join or pad.
_PATCH_WORK, _JOIN_WORK = 16, 2
# Of the multiplications and shifts that split an offset into indices.
_DIVISION_WORK = 8
_WORK = {ops.LOAD: 2, ops.OFFSET: 1, ops.GATHER: 2}


class Target(NamedTuple):
    """What the scheduler knows of a device."""

    is_host: bool
    argument_bytes: int
    # Whether a schedule may rely on scalars that are equal now.
    shares_scalars: bool = False

    def fits_arguments(self, places: int, rank: int, scalar_bytes: int) -> bool:
        """Tell whether a map's arguments fit, even if all its operands are strided."""
        return 16 * (places + 1) + 8 * rank * (places + 3) + scalar_bytes <= self.argument_bytes

    @property
    def _input_bytes(self) -> int:
        """An address, an offset and strides. The least argument space has 32-bit strides only."""
        return 16 + SAFE_RANK * (4 if self.argument_bytes <= _LEAST_ARGUMENT_BYTES else 8)

    @property
    def _room(self) -> int:
        """For inputs and scalars. The rest is for outputs, scratch memory and the geometry."""
        return self.argument_bytes - self._input_bytes * 13 // 2

    def fullness(self, nodes: int, inputs: int, scalar_bytes: int) -> float:
        """Return an expression's largest share of any bound on a kernel. Shares add up."""
        arguments = (inputs * self._input_bytes + scalar_bytes) / self._room
        return max(
            nodes / MAX_NODES, inputs / MAX_INPUTS, scalar_bytes / MAX_SCALAR_BYTES, arguments
        )

    def has_room(self, fullness: float, inputs: int, rank: Callable[[], int]) -> bool:
        """Tell whether an expression that is not full also fits with the strides of its axes."""
        scalar_bytes = int(fullness * self._room) - inputs * self._input_bytes
        if (inputs <= 2 and 3 * scalar_bytes <= self._room) or (axes := rank()) <= SAFE_RANK:
            return True
        return self.fits_arguments(inputs + 2, axes, scalar_bytes + _INTEGER_BYTES)

    def holds(self, nodes: int, inputs: int, outputs: int, scalar_bytes: int, rank: int) -> bool:
        """Tell whether several values may share a map."""
        return (
            inputs <= MAX_INPUTS
            and outputs <= MAX_OUTPUTS
            and nodes <= 2 * MAX_NODES
            and self.fits_arguments(inputs + outputs, rank, scalar_bytes)
        )


def may_go_on(nodes: int, inputs: int, recomputed: int) -> bool:
    """Tell whether a deferred value looks like the start of a formula that one kernel can hold."""
    return 2 * nodes >= SHORTEST_TAPE and 5 * inputs <= MAX_INPUTS and not recomputed


def weight_of_assignment(elements: int) -> int:
    """Return what it counts towards `WAITING_ELEMENTS`."""
    return max(min(elements, _COUNTED_ASSIGNMENT), elements // 32)


def may_wait_for_memory(nbytes: int, most: int) -> bool:
    """Tell whether a new array starts without memory, if one allocation can have `most` bytes.

    A small one would gain less than its recording costs, and a huge one should fail at its line.
    """
    return pools.LARGE <= nbytes <= most // 8


def ends_growth(nodes: int, is_carried: bool, is_cut: bool) -> bool:
    """Tell whether a value is stored at a flush, lest each turn of a loop defer a longer one.

    It `is_carried` if it extends a deferred value that is gone, and `is_cut` if the tape was full.
    """
    is_long = nodes >= _LONGEST_CARRIED
    return (is_carried and (is_cut or is_long)) or (is_cut and nodes >= 4 * _LONGEST_CARRIED)


def is_history(nodes: int, extends_deferred: bool, parts: int) -> bool:
    """Tell whether a held value is stored because each of a list would hold a copy of the last.

    `parts` counts the instructions in all that the flush would defer.
    """
    return nodes >= _LONG_CODE and (extends_deferred or parts > _MOST_DEFERRED_PARTS)


def size_class(elements: int) -> int:
    """Return the size that stands for all those that are scheduled like this one."""
    return 0 if elements < SMALL_ELEMENTS else 1 << elements.bit_length() - 1


def suits_one_team(outer: int, length: int, inner: int) -> bool:
    """Tell whether the threads that fold a line should also do the work that needs its total."""
    if inner == 1:
        return length <= (1 << 14 if outer >= 128 else 1 << 12)
    return length <= (512 if outer * inner >= 1 << 15 else 64) or length * inner <= 1 << 13


def is_heavy(nbytes: int) -> bool:
    """Tell whether memory and passes count for more than launches do."""
    return nbytes >= pools.HEAVY


def is_too_gathered(elements: int, itemsize: int) -> bool:
    """Tell whether gathers that store `itemsize` bytes in all gain little by sharing indices."""
    return itemsize > 16 and is_heavy(elements * itemsize)


def weight_of_run(launches_since: int) -> float:
    """Return a run's share towards a replay. One that is no loop's next turn may be the last."""
    return 1.0 if launches_since <= 512 else 0.25


def runs_before_replay(for_batches: int, launches: int, nbytes: int, is_captured: bool) -> int:
    """Return the runs after which a replay pays, or 0 for never.

    `for_batches` is its backend's count, if it has batches. Its launches move `nbytes` in all.
    """
    if is_captured:
        return for_batches or int(launches > 1)
    # The host keeps ahead of long kernels anyway.
    if nbytes >= launches * _LONG_LAUNCH_BYTES:
        return 0
    runs = for_batches or 4 * (launches > 2)
    return runs if launches >= FEW_LAUNCHES else runs and max(runs, 8)


def checks_before_bounding(elements: int) -> int:
    """Return the checks of an array's parts that cost as much as bounding all of it."""
    return 3 + (elements >> 20)


def is_worth_mirroring(nbytes: int, reads: int) -> bool:
    """Tell whether the reads of single elements have taken as long as a read of them all would."""
    return nbytes <= min((reads - 1) * _BYTES_PER_READ, _LARGEST_MIRROR)


def most_to_select(is_host: bool) -> int:
    """Return up to how many positions of a mask cost less to compute than a wait for its count."""
    return 1 << 14 if is_host else SMALL_MASK


def is_always_gathered(cost: int, is_host: bool) -> bool:
    """Tell whether a large mask's gathers would hardly add to the time for a formula.

    The flush for a sample would defer each value that is held apart, to be computed apart.
    """
    return is_host and cost >= 3 * COSTLY


def is_worth_sampling(positions: int, cost: int, is_host: bool) -> bool:
    """Tell whether computing all positions could take longer than the waits for a sparse mask."""
    return positions * (2 + cost / 16) > most_to_select(is_host) * (1 if is_host else 128)


def is_worth_selecting(share: float, cost: int, is_host: bool) -> bool:
    """Weigh computing all positions against gathering and scattering the `share` that is chosen."""
    # The host takes about as long to find the places as to stream a cheap update.
    excess = max(cost - 4, 0) + 0.5 if is_host else 2 + cost / 16
    return excess <= share * (12 + cost if is_host else 16 + cost / 16)


def hoards(kept_bytes: float, own_bytes: int) -> bool:
    """Tell whether storing a value frees more than it takes. An update in place takes nothing."""
    return kept_bytes > _HOARDING_RATIO * (own_bytes and max(own_bytes, _SMALL_BYTES))


class Candidate(NamedTuple):
    """A value that a kernel is about to compute in passing, and that is wanted afterwards."""

    elements: int
    itemsize: int
    nodes: int
    cost: int
    # For each element, of the inputs that are not broadcast.
    input_bytes: int
    # By earlier kernels.
    recomputed: int
    # Whether it extends a value that an earlier kernel computed in passing.
    is_growing: bool
    is_in_place: bool
    # Whether the tape uses it again. Otherwise the program merely holds it.
    is_used_again: bool
    # Whether that kernel could store it too, without another launch.
    can_join: bool
    # That kernel's outputs so far. A reduction, scan or scatter has none.
    outputs: int


def reason_to_store(value: Candidate, target: Target) -> str | None:
    """Weigh storing a value against computing it again."""
    if value.is_growing and (value.nodes >= _LONG or value.is_in_place or not value.elements):
        return "it grows at each step"
    if not value.elements and value.is_used_again and value.can_join and value.nodes >= _SHORT:
        return "a later kernel uses it too"
    has_room = 2 * value.outputs < MAX_OUTPUTS
    if value.nodes >= _LONG_CODE and value.elements * value.itemsize < NEGLIGIBLE_BYTES:
        # One that is merely held never splits a map.
        is_cheap = value.outputs and has_room if value.can_join else not value.outputs
        if is_cheap or value.is_used_again or value.recomputed:
            return "each kernel that uses it would compile it again"
    # The bytes for each element that recomputing takes, beyond reading a stored result.
    excess = max(value.input_bytes, value.cost - _FREE_COST[target.is_host]) - value.itemsize
    if excess <= 0 or (not target.is_host and value.elements * excess < NEGLIGIBLE_BYTES):
        return None
    is_likely = value.can_join and has_room and is_heavy(value.elements * value.itemsize)
    repeats = value.recomputed + (value.is_used_again or is_likely)
    if repeats * excess >= (1 if value.is_in_place else 2) * value.itemsize:
        return "computing it again would cost more"
    return None


def work_of(operation: ops.Operation) -> int:
    return _WORK.get(operation) or operation.cost * (_WORK_OF_A_BYTE if operation.cost > 2 else 1)


def launch_work(target: Target) -> int:
    return _WORK_OF_A_LAUNCH[target.is_host]


def free_work(target: Target) -> int:
    """Return what a kernel may repeat for nothing. The host is bound by its arithmetic."""
    return 0 if target.is_host else FREE_REPEATED_WORK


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
    works: tuple[float, float], copies: float, itemsize: int, share: float, allowance: float
) -> bool:
    """Weigh a value that a kernel computes in several copies. `works` are of all, and of one.

    It has `share` times as many elements as that kernel has positions. `itemsize` is halved
    for one that will be stored in any case.
    """
    total, once = works
    extra = total - once * share - copies * _WORK[ops.LOAD]
    saved = max(pass_work(itemsize, share) + allowance, _TRIFLING_WORK)
    return extra > saved or total - once > _MOST_REPEATED


def hides_copies(work: int, itemsize: int, share: float, allowance: int, target: Target) -> bool:
    """Weigh a costly value that is broadcast, and that has `share` times as many elements."""
    free = allowance + free_work(target)
    return share >= 1 / 4 and work * (1 - share) <= pass_work(itemsize, share) + free


def patch_work(is_join: bool) -> int:
    return _JOIN_WORK if is_join else _PATCH_WORK


def own_work(program: Program, is_rolled: bool) -> int:
    """Estimate the work of a program without its loads. In a roll, its offsets take divisions."""
    operations = [node.operation for node in program.nodes if node.operation is not ops.LOAD]
    divisions = operations.count(ops.OFFSET) * _DIVISION_WORK * is_rolled
    return sum(map(work_of, operations)) + divisions


def most_viewed_work(copies: float, itemsize: int, allowance: int) -> float:
    """Return the work beyond which a value is plainly better stored. Copies may share half."""
    return (2 * pass_work(itemsize, 1) + allowance) / (copies - 1)


def is_too_derived(evaluations: int, statements: int, elements: int, target: Target) -> bool:
    """Tell whether a loop could not afford so many derivations and guards for each of its tapes."""
    return evaluations > 64 + 2 * statements + 64 * elements // launch_work(target)


def may_wait(writes: int, parts: int) -> bool:
    """Tell whether so many like writes may wait for another, in a buffer of so many such parts."""
    return writes < (parts if _WAITING_TURNS < parts <= MOST_COMPONENTS else _WAITING_TURNS)


def is_bulk(share: float, allowance: int) -> bool:
    """Tell whether storing all of an array beats storing a share of it twice."""
    return share >= (1 / 8 if is_small(allowance) else 1 / 2)


def is_small(allowance: int) -> bool:
    """Tell whether a pass over an array costs less than a launch."""
    return 2 * allowance >= _MOST_FOR_A_LAUNCH


def may_compute_indices(allowance: int, target: Target) -> bool:
    """Tell whether a patch may turn loads into gathers, which the host's large maps are slow at."""
    return not target.is_host or is_small(allowance)
