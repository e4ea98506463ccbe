"""Launches a scan with a user's operator, and remembers how."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xarrgpu._custom.repeats import Repeatable
from xarrgpu._dtypes import DType
from xarrgpu._kernels.scan_steps import ScanSteps
from xarrgpu._tensor import folding
from xarrgpu._tensor.deferral import Operand, fuse
from xarrgpu._tensor.layout import Layout
from xarrgpu._tensor.region import Region

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class Scan(NamedTuple):
    name: str
    steps: ScanSteps
    dtypes: tuple[DType, ...]
    layout: Layout
    axes: folding.Axes
    # From what is stored to the call's result. It must hold no array.
    present: Callable[[list[ndarray]], Any]

    def run(
        self, call: Repeatable, operands: Sequence[Operand], written: Sequence[Region] = ()
    ) -> Any:
        folding.store_unscannable(operands)
        if call.runtime is not None:
            whole = fuse(None, operands, self.dtypes, self.dtypes[0], self.layout)[0]
            call.keep([whole], written, self._launch)
        return self._launch(operands, written)

    def _launch(self, operands: Sequence[Operand], written: Sequence[Region]) -> Any:
        name, steps, dtypes, layout, axes, present = self
        return present(folding.custom_scan(name, steps, operands, dtypes, layout, axes, written))
