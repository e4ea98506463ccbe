"""Renders the items that a C kernel reduces or scans, and what it does with them.

Each way defines `Item` and `combine`. A fold adds `start`, `lift` and `KEEP`, which takes a line's
number and its first position. A scan adds `START`, `ITEM` of a position's results, and `finish` or
else `keep`; with our own operators `NEUTRAL` too, and with a user's, `Partial`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xarrgpu._dtypes import INT32, DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_text import function, record
from xarrgpu._kernels.c_types import (
    from_storage,
    literal,
    member,
    padded,
    storage_type,
    struct_layout,
    to_storage,
    value_type,
)
from xarrgpu._kernels.folds import Fold, neutral
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.procedure import LOOP_COST, Call
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps

_FINISH = "void finish(const Context *c, Outputs *out, int lane, Results results, Item a, Item b)"
_PUT = "put(out, lane, results);"
_OWN_OPERATOR = (
    "#define START NEUTRAL",
    "#define COMBINES_ANYTHING 1",
    "#define FINISH_HAS_EFFECTS 0",
)


def item_bytes(dtypes: Sequence[DType]) -> int:
    """Return the size of an `Item`, in whole 32-bit words."""
    return -(-struct_layout(dtypes).itemsize // 4) * 4


def render_operator(
    operator: Operation, dtype: DType, program: Program, renderer: Renderer
) -> list[str]:
    """The item is the program's last result. If that is its only one, the totals are stored."""
    last, combined = len(program.outputs) - 1, renderer.apply(operator, ("a", "b"), dtype, dtype)
    return [
        f"typedef {value_type(dtype)} Item;",
        f"#define NEUTRAL {literal(neutral(operator, dtype))}",
        *_OWN_OPERATOR,
        f"#define ITEM(results) ((results).value{last})",
        f"INLINE Item combine(Item a, Item b) {{ return {combined}; }}",
        "" if last else function(_FINISH, ["results.value0 = a;", _PUT]),
    ]


def render_fold(fold: Fold, renderer: Renderer) -> list[str]:
    results = [f"results.value{n}" for n in range(len(fold.lift.input_dtypes) - 1)]
    lifted = _computed(fold.lift, [*results, "place"], renderer)
    parts = [
        item_types(fold.dtypes)[0],
        function("Item start()", _item_of(map(literal, fold.start))),
        function("Item lift(Results results, i64 place)", lifted),
        function(
            "Item combine(Item a, Item b)", _computed(fold.combine, _pair(fold.dtypes), renderer)
        ),
    ]
    finishing = []
    if fold.finish is not None:
        fields = [f"item.field{k}" for k in range(len(fold.dtypes))]
        finishing = renderer.statements(fold.finish, fields)
        finishing.append(f"item.field0 = v{fold.finish.outputs[0]};")
    if fold.kept:
        keep = "#define KEEP(place, position, item) keep(c, place, item)"
        return [*parts, _keep(fold.dtypes, fold.kept, finishing), keep]
    return [
        *parts,
        function("Item neutral_item()", ["return start();"]),
        "#define NEUTRAL neutral_item()",
        *_OWN_OPERATOR,
        "#define ITEM(results) lift(results, 0)",
        function(_FINISH, ["Item item = a;", *finishing, "results.value0 = item.field0;", _PUT]),
    ]


def render_steps(steps: ScanSteps, program: Program, stored: int, renderer: Renderer) -> list[str]:
    """`stored` is how many of the results of `finish` are stored by position."""
    count, pair = len(steps.dtypes), _pair(steps.dtypes)
    results = [f"results.value{n}" for n in range(len(program.outputs))]

    def uniform(n: int) -> str:
        operation, dtype, (slot,) = program.nodes[program.outputs[n]]
        if operation is ops.TABLE:
            return f"c->operand{slot}"
        return from_storage(f"c->arguments.scalar{slot}", dtype)

    others = map(uniform, range(2 * count, len(steps.combine.input_dtypes)))
    # What lies past the end might make an operator fail, or never return.
    calls = [n.operation.procedure for n in steps.combine.nodes if isinstance(n.operation, Call)]
    is_total = not any(each.has_effects or each.cost >= LOOP_COST for each in calls)
    parts = [
        *item_types(steps.dtypes),
        function(
            "Item start_of(const Context *c)", _item_of(map(uniform, range(count, 2 * count)))
        ),
        function("Item item_of(Results results)", _item_of(results[:count])),
        function(
            "Item combine_items(const Context *c, Item a, Item b)",
            _computed(steps.combine, [*pair, *others], renderer),
        ),
        f"#define COMBINES_ANYTHING {int(is_total)}",
        "#define START start_of(c)",
        "#define ITEM item_of",
        "#define combine(a, b) combine_items(c, a, b)",
    ]
    if steps.finish is None:
        return [*parts, _keep(steps.dtypes, range(count))]
    body = renderer.statements(steps.finish, [*pair, *results[2 * count :]])
    body += [f"results.value{n} = v{steps.finish.outputs[n]};" for n in range(stored)]
    return [
        *parts,
        f"#define FINISH_HAS_EFFECTS {int(not stored)}",
        function(_FINISH, [*body, _PUT]),
    ]


def item_types(dtypes: Sequence[DType]) -> tuple[str, str]:
    """Render `Item` and `Partial`."""
    fields = padded([member(f"field{k}", dtype) for k, dtype in enumerate(dtypes)])
    partial = padded([("Item item;", struct_layout(dtypes)), ("int is_present;", INT32)])
    return record("Item", fields), record("Partial", partial)


def _pair(dtypes: Sequence[DType]) -> list[str]:
    return [f"{side}.field{k}" for side in "ab" for k in range(len(dtypes))]


def _item_of(values: Iterable[str]) -> list[str]:
    return ["Item item;", *(f"item.field{k} = {v};" for k, v in enumerate(values)), "return item;"]


def _computed(program: Program, inputs: Sequence[str], renderer: Renderer) -> list[str]:
    return [*renderer.statements(program, inputs), *_item_of(f"v{n}" for n in program.outputs)]


def _keep(dtypes: Sequence[DType], kept: Iterable[int], finishing: Sequence[str] = ()) -> str:
    stores = [
        f"((GLOBAL {storage_type(dtypes[k])} *)c->kept{k})[place] = "
        f"{to_storage(f'item.field{k}', dtypes[k])};"
        for k in kept
    ]
    return function("void keep(const Context *c, index_t place, Item item)", [*finishing, *stores])
