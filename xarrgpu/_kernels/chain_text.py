"""Renders a chain as C: for the kernels of a single reduction, or for `reduce_chain.c`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from xarrgpu._dtypes import DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.c_binding import Definitions
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_items import item_types
from xarrgpu._kernels.c_operands import Signature, moves
from xarrgpu._kernels.c_text import function, record
from xarrgpu._kernels.c_types import declaration, literal, tag, to_storage
from xarrgpu._kernels.chains import Chain
from xarrgpu._kernels.evaluation_order import evaluation_order
from xarrgpu._kernels.program import INPUTS, LEAVES, Program
from xarrgpu._kernels.source import source_file

_PACK = "const Context *c, index_t position, bool whole, int count"
_LANE = "const Context *c, const Inputs *in, int lane"
# Each phase has its own.
_OF_PHASE = (
    *("Item", "start", "lift", "combine", "settle", "prepare", "advance", "phase"),
    *("item_of_thread", "fold_team", "tell_team"),
)


def item_dtypes(chain: Chain, wave: Iterable[int]) -> list[DType]:
    return [dtype for number in wave for dtype in chain.folds[number].dtypes]


@dataclass(frozen=True)
class OnePass(Definitions):
    """The folds share an item, and `KEEP` computes what is stored for a line."""

    chain: Chain

    def render(self, signature: Signature, renderer: Renderer) -> list[str]:
        chain, text = self.chain, _Text(self.chain, signature, renderer)
        results = {node: f"results.value{n}" for n, node in enumerate(chain.program.outputs)}
        stored = chain.stored(per_line=False)
        keep = ["Line line;", "settle(item, &line);", "store_line(c, position, &line);"]
        return [
            text.fields("Line", text.totals),
            *text.items(chain.waves[0], "Results results", results.__getitem__),
            function(
                "void put_values(Outputs *out, int lane, Results results)",
                text.puts(stored, results.__getitem__),
            ),
            text.storer("store_values", stored),
            f"#define STORES_VALUES {int(bool(stored))}",
            text.store_line(),
            function("void keep_line(const Context *c, index_t position, Item item)", keep),
            "#define KEEP(place, position, item) keep_line(c, position, item)",
        ]


@dataclass(frozen=True)
class Phases(Definitions):
    """Each node is computed in the first phase that needs it, and if it is *uniform* along a line,
    only once. A `Line` holds those, and a position's `Values` hold the others.
    """

    chain: Chain
    # The inputs that are uniform, and those that all lines have in common.
    uniform_inputs: tuple[int, ...]
    common_inputs: tuple[int, ...]

    @cached_property
    def wanted(self) -> list[list[int]]:
        """For each phase, the nodes that it folds or stores."""
        chain = self.chain
        folded = [[n for number in wave for n in chain.folded[number]] for wave in chain.waves]
        stored = [chain.program.outputs[k] for k in chain.stored(per_line=False)]
        return [*folded, stored] if stored else folded

    @cached_property
    def computed(self) -> list[list[int]]:
        """For each phase, the nodes that it is the first to need."""
        nodes, phases = self.chain.program.nodes, []
        known = {n for n, node in enumerate(nodes) if self.chain.is_total(node)}
        for wanted in self.wanted:
            phases.append([n for n in self.chain.needed(wanted) if n not in known])
            known.update(phases[-1])
        return phases

    @cached_property
    def uniform(self) -> set[int]:
        found = set[int]()
        for number, node in enumerate(self.chain.program.nodes):
            operation, _, args = node
            if operation in INPUTS:
                is_shared = operation is ops.TABLE or self.chain.is_total(node)
                is_uniform = is_shared or args[0] in self.uniform_inputs
            elif operation in LEAVES:
                is_uniform = operation is not ops.INDEX
            else:
                is_uniform = found.issuperset(args)
            if is_uniform:
                found.add(number)
        return found

    @cached_property
    def cost(self) -> int:
        """Of a position, with its folds."""
        nodes = self.chain.program.nodes
        own = [nodes[n] for phase in self.computed for n in phase if n not in self.uniform]
        folding = sum(fold.lift.cost + fold.combine.cost for fold in self.chain.folds)
        return folding + sum(node.operation.cost for node in own)

    @cached_property
    def held_bytes(self) -> int:
        """The most that a resident position holds: what it has carried, and what it has loaded."""
        nodes, most, later = self.chain.program.nodes, 0, set[int]()
        for wanted, computed in zip(self.wanted[::-1], self.computed[::-1], strict=True):
            later |= {*wanted, *_arguments(self.chain.program, computed)}
            is_loaded = self._streams(computed)
            passing = {n for n in computed if not (is_loaded and nodes[n].operation in INPUTS)}
            held = later - self.uniform - passing
            most = max(most, sum(max(nodes[n].dtype.itemsize, 4) for n in held))
            later.difference_update(computed)
        return most

    def _streams(self, computed: Iterable[int]) -> bool:
        """Tell whether a phase is not one that only loads what is in the cache."""
        nodes = [self.chain.program.nodes[n] for n in computed if n not in self.uniform]
        loaded = {node.args[0] for node in nodes if node.operation is ops.LOAD}
        return not (loaded and loaded.issubset(self.common_inputs))

    def holder(self, node: int) -> str:
        return f"{'line' if node in self.uniform else 'values'}->v{node}"

    def render(self, signature: Signature, renderer: Renderer) -> list[str]:
        chain, text = self.chain, _Text(self.chain, signature, renderer)
        parts = [
            [[n for n in phase if (n in self.uniform) is side] for side in (True, False)]
            for phase in self.computed
        ]
        held = {*text.totals, *[n for wanted in self.wanted for n in wanted]}
        for part in (part for phase in parts for part in phase):
            held.update(_arguments(chain.program, part).difference(part))
        stored = chain.stored(per_line=False)
        puts = text.puts(stored, self.holder)
        # Whatever is passed is aligned, since these are the widest words.
        blocks = [
            text.fields("Line", held & self.uniform),
            text.fields("Values", held - self.uniform),
            "typedef struct { uint4 word[PASSED_WORDS]; } Passed;",
            text.loader("load_uniform", self.uniform_inputs),
            function(
                "void put_values(Outputs *out, int lane, const Line *line, const Values *values)",
                puts,
            ),
            text.storer("store_values", stored),
            "#define EACH_STORED(action) " + " ".join(map(text.pack_of, stored)),
            text.store_line(),
            source_file("lines.h"),
            source_file("chain.h"),
        ]
        for phase, (of_line, of_position) in enumerate(parts):
            blocks += self._phase(text, phase, of_line, of_position, held)
        each = " ".join(f"action(phase{phase})" for phase in range(len(parts)))
        return [*blocks, f"#define EACH_PHASE(action) {each}"]

    def _phase(
        self, text: _Text, phase: int, of_line: list[int], of_position: list[int], held: set[int]
    ) -> list[str]:
        folds = phase < len(self.chain.waves)
        advance = text.statements(of_position, self.holder, held)
        if phase:
            advance.insert(0, f"if (!RESIDENT) advance{phase - 1}(c, in, lane, line, values);")
        blocks = [
            *(f"#define {name} {name}{phase}" for name in _OF_PHASE),
            f"#define FOLDS {int(folds)}",
            f"#define STREAMS (!RESIDENT || {int(self._streams(of_position))})",
            function(
                f"void prepare({_LANE}, Line *line)", text.statements(of_line, self.holder, held)
            ),
            function(f"void advance({_LANE}, const Line *line, Values *values)", advance),
        ]
        if folds:
            taken = "const Line *line, const Values *values"
            blocks += text.items(self.chain.waves[phase], taken, self.holder)
            blocks.append(source_file("team.h"))
        blocks.append(source_file("chain_phase.h"))
        return blocks + [f"#undef {name}" for name in (*_OF_PHASE, "FOLDS", "STREAMS")]


def _arguments(program: Program, nodes: Iterable[int]) -> set[int]:
    own = [program.nodes[n] for n in nodes]
    return {arg for node in own if node.operation not in LEAVES for arg in node.args}


class _Text:
    """The definitions that both forms have."""

    def __init__(self, chain: Chain, signature: Signature, renderer: Renderer) -> None:
        self._chain, self._signature, self._renderer = chain, signature, renderer
        self._nodes = chain.program.nodes
        # One for each node, since a chain calls no procedure.
        lines = renderer.statements(chain.program)
        self._statements = dict(zip(evaluation_order(chain.program), lines, strict=True))
        self.totals = [n for n, node in enumerate(self._nodes) if chain.is_total(node)]

    def _declared(self, number: int) -> str:
        operation, dtype, _ = self._nodes[number]
        return f"{declaration(dtype, operation is ops.TABLE)}v{number}"

    def fields(self, name: str, nodes: Iterable[int]) -> str:
        return record(name, ["int unused;", *(f"{self._declared(n)};" for n in sorted(nodes))])

    def statements(
        self, nodes: Sequence[int], holder: Callable[[int], str], held: Collection[int] = ()
    ) -> list[str]:
        """Compute some nodes. Their `holder` gives the others, and takes those that are `held`."""
        taken = sorted(_arguments(self._chain.program, nodes).difference(nodes))
        return [
            *(f"{self._declared(n)} = {holder(n)};" for n in taken),
            *(self._statements[n] for n in nodes),
            *(f"{holder(n)} = v{n};" for n in nodes if n in held),
        ]

    def puts(self, stored: Iterable[int], holder: Callable[[int], str]) -> list[str]:
        program, first = self._chain.program, self._chain.inputs
        return [
            f"out->operand{first + k}.lane[lane] = "
            f"{to_storage(holder(program.outputs[k]), program.output_dtypes[k])};"
            for k in stored
        ]

    def pack_of(self, stored: int) -> str:
        dtype = self._chain.program.output_dtypes[stored]
        return f"action(Pack_{tag(dtype)}, operand{self._chain.inputs + stored})"

    def loader(self, name: str, inputs: Iterable[int]) -> str:
        body = ["in->position = position;", "in->count = count;"]
        body += moves(self._signature, inputs, "LOAD", "in")
        return function(f"void {name}({_PACK}, Inputs *in)", body)

    def storer(self, name: str, stored: Iterable[int]) -> str:
        body = moves(self._signature, [self._chain.inputs + k for k in stored], "STORE", "out")
        return function(f"void {name}({_PACK}, const Outputs *out)", body)

    def store_line(self) -> str:
        """Render the function that stores a line's results, given its first position and totals."""
        chain, stored = self._chain, self._chain.stored(per_line=True)
        needed = chain.needed([chain.program.outputs[k] for k in stored])
        computed = [n for n in needed if n not in self.totals]
        inputs = [self._nodes[n].args[0] for n in computed if self._nodes[n].operation in INPUTS]
        body = [
            "Inputs inputs, *in = &inputs;",
            "Outputs outputs, *out = &outputs;",
            "const int lane = 0;",
            "load_for_line(c, position, false, 1, in);",
            *self.statements(computed, "line->v{}".format),
            *self.puts(stored, lambda n: f"line->v{n}" if n in self.totals else f"v{n}"),
            "store_for_line(c, position, false, 1, out);",
        ]
        head = "void store_line(const Context *c, index_t position, const Line *line)"
        parts = self.loader("load_for_line", inputs), self.storer("store_for_line", stored)
        return "\n".join([*parts, function(head, body)])

    def items(self, wave: Sequence[int], taken: str, holder: Callable[[int], str]) -> list[str]:
        """Render an item with the fields of all a wave's folds. `lift` has the parameters `taken`,
        and `settle` gives a `Line` its totals.
        """
        chain, first = self._chain, 0
        node_of = {self._nodes[n].args[0]: n for n in self.totals}
        start, lift, combine, settle = ([], [], [], [])
        for number in wave:
            fold = chain.folds[number]
            a, b, item = (
                [f"{name}.field{first + k}" for k in range(len(fold.dtypes))]
                for name in ("a", "b", "item")
            )
            start += [f"{f} = {literal(v)};" for f, v in zip(item, fold.start, strict=True)]
            lift += self._block(fold.lift, [*map(holder, chain.folded[number]), "place"], item)
            combine += self._block(fold.combine, a + b, item)
            if fold.finish is not None:
                settle += self._block(fold.finish, item, item[:1])
            kept = zip(chain.totals[number], fold.kept, strict=True)
            settle += [f"line->v{node_of[slot]} = {item[k]};" for slot, k in kept]
            first += len(fold.dtypes)
        making = {
            "start()": start,
            f"lift({taken}, i64 place)": lift,
            "combine(Item a, Item b)": combine,
        }
        return [
            item_types(item_dtypes(chain, wave))[0],
            *(function(f"Item {h}", ["Item item;", *s, "return item;"]) for h, s in making.items()),
            function("void settle(Item item, Line *line)", settle),
        ]

    def _block(self, program: Program, inputs: Sequence[str], targets: Sequence[str]) -> list[str]:
        lines = self._renderer.statements(program, inputs)
        lines += [f"{target} = v{n};" for target, n in zip(targets, program.outputs, strict=True)]
        return ["{", *(f"    {line}" for line in lines), "}"]
