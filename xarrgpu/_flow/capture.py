"""Records a step once, and replays it on new values without running its Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from xarrgpu._array.ndarray import ndarray
from xarrgpu._flow.nests import entries, kind_of, leaves, rebuilt, settings_of
from xarrgpu._flow.recording import Array, Enqueue, Recording, StepRecorder
from xarrgpu._flow.replaying import Replay, unroll
from xarrgpu._functions.aliasing import shares_memory
from xarrgpu._functions.operands import as_array, own, runtime_of
from xarrgpu._runtime import capturing
from xarrgpu._runtime.observing import label_of
from xarrgpu._tensor.deferral import copy_as
from xarrgpu._tensor.launching import launch, launch_all
from xarrgpu._tensor.layout import SCALAR
from xarrgpu._tensor.region import Region
from xarrgpu._tensor.writing import assign, check_writable

# Libraries may count on this alignment, which the recorded arguments had.
_ALIGNMENT = 16


class _Marker:
    """Stands for an array in the outline of the arguments or the results."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number


def _outlined(nest: Any, is_array: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """Return `nest` with a marker in place of each array, and the arrays."""
    arrays: list[Any] = []

    def marked(leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        arrays.append(leaf)
        return _Marker(len(arrays) - 1)

    return rebuilt(nest, marked), arrays


def _filled(outline: Any, arrays: Sequence[Any]) -> Any:
    if type(outline) is _Marker:
        return arrays[outline.number]

    def filled(leaf: Any) -> Any:
        if type(leaf) is _Marker:
            return arrays[leaf.number]
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return rebuilt(outline, filled)


def _identities(found: Iterable[tuple[Any, Any]]) -> list[tuple[Any, int]]:
    return [(path, id(leaf)) for path, leaf in found]


def _is_device_array(leaf: Any) -> bool:
    return isinstance(own(leaf), ndarray)


def _is_any_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) or _is_device_array(leaf)


def capture(function: Callable[..., Any], /, *example_args: Any, **options: Any) -> Captured:
    """Run `function` once on copies of the examples, and return a function that replays that.

    A replay takes arrays of the same shapes and types, and returns new ones. Everything else is
    frozen. Arrays that the function reaches by itself are read and updated in place by each
    replay; the capture leaves them as they were.
    """
    capturing.refuse("start another capture", "capture that function beforehand.")
    if not callable(function):
        raise TypeError(f"capture takes a function first, not {type(function).__name__}")
    outline, examples = _outlined((example_args, _sorted(options)), _is_any_array)
    runtime = runtime_of(map(own, examples))
    recorder = StepRecorder(getattr(function, "__name__", "the function"), runtime)
    arrays = [recorder.add_argument(as_array(example, runtime)) for example in examples]
    with recorder.running():
        call = _filled(outline, arrays)
        given, shapes = list(leaves(call)), [array.shape for array in arrays]
        returned, results = _outlined(function(*call[0], **call[1]), _is_device_array)
        if _identities(leaves(call)) != _identities(given):
            capturing.refuse(
                "change a list, a dict or a dataclass that it was given",
                "a replay runs no Python. Update its arrays in place, as in `x[...] = y`.",
            )
        if [array.shape for array in arrays] != shapes:
            capturing.refuse("set an argument's shape", "a replay runs no Python. Use reshape.")
        results = [own(result) for result in results]
        if results and runtime_of(results) is not runtime:
            capturing.refuse(
                f"return an array on {results[0].device}", f"it runs on {runtime.device}."
            )
        launch_all(results)
        while results:
            recorder.add_result(results.pop(0))
        del arrays, call, given
    recorder.refuse_what_escaped()
    return Captured(function, recorder.recording, outline, returned)


class Captured:
    """A recorded step. Calling it is one operation on the current stream."""

    def __init__(
        self, function: Callable[..., Any], recording: Recording, arguments: Any, results: Any
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._recording, self._arguments, self._results = recording, arguments, results
        self._name = recording.name
        args, options = arguments
        self._takes_only_arrays = not options and all(type(each) is _Marker for each in args)
        self._written = [n for n, a in enumerate(recording.arguments) if a.spot.slot.is_written]
        self._has_writes = bool(self._written) or any(s.is_written for s in recording.outer)
        labels = [label_of(step.launch) for step in recording.steps if isinstance(step, Enqueue)]
        self._alignment = max([_ALIGNMENT, *[label.alignment for label in labels if label]])
        # A replay that is interrupted by a wait keeps its workspace, so another may need a second.
        self._idle = [Replay(recording)]

    def __call__(self, *args: Any, **options: Any) -> Any:
        recording = self._recording
        recording.runtime.check_open()
        given: Sequence[Any] = args
        if not (self._takes_only_arrays and not options and len(args) == len(recording.arguments)):
            given = list(self._matched(self._arguments, (args, _sorted(options))))
        arrays = [self._checked(n, each) for n, each in enumerate(given)]
        regions = [launch(array) for array in arrays]
        if self._has_writes:
            self._refuse_overlap(arrays, regions)
        stand_ins = {}
        for n, (expected, region) in enumerate(zip(recording.arguments, regions, strict=True)):
            layout = arrays[n]._layout
            is_alike = layout is expected.layout or layout.is_dense_in(expected.layout.axes)
            if region.address % self._alignment or not is_alike:
                stand_ins[n] = copy_as(arrays[n], expected.layout)
                regions[n] = launch(stand_ins[n])
        results = (
            self._replay(regions) if capturing.recorder() is None else unroll(recording, regions)
        )
        for n in self._written:
            if n in stand_ins:
                assign(arrays[n], stand_ins[n])
        return _filled(self._results, results)

    def _replay(self, arguments: Sequence[Region]) -> list[ndarray]:
        try:
            replay = self._idle.pop()
        except IndexError:
            replay = Replay(self._recording)
        try:
            return replay.run(arguments)
        finally:
            self._idle.append(replay)

    def __repr__(self) -> str:
        recording = self._recording
        return (
            f"<Captured {self._name}: {len(recording.steps)} steps on {recording.runtime.device}>"
        )

    def _matched(self, recorded: Any, given: Any) -> Iterator[Any]:
        """Yield the arrays among the arguments, and raise if anything else differs."""
        if type(recorded) is _Marker:
            yield given
        elif (expected := entries(recorded)) is not None:
            items = entries(given)
            if items is None or _keys(items) != _keys(expected):
                raise TypeError(
                    f"{self._name} must be replayed with arguments arranged as at its capture"
                )
            if kind_of(given) is not kind_of(recorded):
                raise TypeError(
                    f"{self._name} was captured with a {type(recorded).__name__}, so it cannot be "
                    f"replayed with a {type(given).__name__} there"
                )
            for name, setting in settings_of(recorded).items():
                if not _is_same(setting, getattr(given, name, None)):
                    raise ValueError(
                        f"{self._name} was captured with another `{name}` in a "
                        f"{type(given).__name__}, which is frozen: only items and fields change"
                    )
            for (_, theirs), (_, item) in zip(expected, items, strict=True):
                yield from self._matched(theirs, item)
        elif not _is_same(recorded, given):
            raise ValueError(
                f"{self._name} was captured with {recorded!r}, which is frozen, so it cannot be "
                f"replayed with {given!r}. Pass what changes as an array, if need be a 0-d one."
            )

    def _checked(self, number: int, given: Any) -> ndarray:
        recording = self._recording
        expected: Array = recording.arguments[number]
        array, is_written = own(given), expected.spot.slot.is_written
        if not isinstance(array, ndarray):
            if is_written or not isinstance(array, (np.ndarray, np.generic)):
                need = "writes to" if is_written else "was captured with an array as"
                raise TypeError(
                    f"{self._name} {need} its array {number}, which cannot be a "
                    f"{type(given).__module__}.{type(given).__name__}"
                )
            array = as_array(array, recording.runtime)
        form = array._value[0]
        if form.runtime is not recording.runtime:
            form.runtime.check_open()
            raise ValueError(
                f"{self._name} was captured on {recording.runtime.device}, but its array {number} "
                f"is on {array.device}"
            )
        if array._layout.shape != expected.layout.shape or form.dtype != expected.dtype:
            kind = ValueError if array.shape != expected.layout.shape else TypeError
            raise kind(
                f"{self._name} was captured with shape {expected.layout.shape} and dtype "
                f"{expected.dtype} for its array {number}, so it cannot be replayed with shape "
                f"{array.shape} and dtype {array.dtype}. Capture it again for those."
            )
        is_scalar = array._layout is SCALAR or isinstance(given, np.generic)
        if expected.layout is SCALAR and not is_scalar:
            raise TypeError(
                f"{self._name} was captured with a scalar result for its array {number}, which "
                "`+=` does not write to, so it cannot be replayed with a 0-d array. Capture it "
                "with `xarrgpu.array(example)`."
            )
        if is_written:
            check_writable(array)
        return array

    def _refuse_overlap(self, arrays: Sequence[ndarray], regions: Sequence[Region]) -> None:
        """The recorded kernels were fused and ordered for memory that does not overlap."""
        for n, (array, region) in enumerate(zip(arrays, regions, strict=True)):
            is_written, (low, high) = n in self._written, region.bounds(array.itemsize)
            meets_outer = any(
                (is_written or writes) and max(low, its_low) < min(high, its_high)
                for slot in self._recording.outer
                for (its_low, its_high), writes in slot.uses.items()
            )
            if meets_outer or any(
                m != n
                and is_written
                and _may_meet(region, regions[m])
                and shares_memory(array, other)
                for m, other in enumerate(arrays)
            ):
                raise ValueError(
                    f"array {n} of {self._name} overlaps another that the step uses, and one of "
                    "the two is written to. A replay needs them apart: copy the one that is read."
                )


def _may_meet(first: Region, second: Region) -> bool:
    return first.block is second.block or first.block.shared


def _sorted(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in sorted(options)}


def _keys(items: Iterable[tuple[Any, Any]]) -> list[tuple[Any, type]]:
    return [(key, type(key)) for key, _ in items]


def _is_same(recorded: Any, given: Any) -> bool:
    if recorded is given:
        return True
    if type(recorded) is not type(given) or _is_any_array(recorded):
        return False
    # The text tells the two zeros apart, and finds NaNs equal.
    is_inexact = isinstance(recorded, (float, complex, np.inexact))
    return repr(recorded) == repr(given) if is_inexact else (recorded == given) in (True, np.True_)
