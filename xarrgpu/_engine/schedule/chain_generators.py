"""Makes the generator of a chain, which the scheduler has merged from several steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

from xarrgpu._engine.generator import Generator
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.schedule.frames import Seated
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.chains import Chain
from xarrgpu._kernels.plan import Generators, Plan
from xarrgpu._kernels.program import INPUTS, Builder, Node, Program


@lru_cache(1024)
def operands_of(chain: Chain) -> Program:
    """Return the program of a chain's instruction, whose results are its inputs and scalars.

    If the step goes back on a tape, fusion may then give it any other program for those.
    """
    program = chain.program
    kinds = [*zip(program.input_uses, program.input_dtypes, strict=True)][: chain.inputs]
    nodes = [Node(use, dtype, (slot,)) for slot, (use, dtype) in enumerate(kinds)]
    nodes += [Node(ops.SCALAR, dtype, (slot,)) for slot, dtype in enumerate(program.scalar_dtypes)]
    return Program(nodes, range(len(nodes)))


class _Kind:
    """What the generators of a chain have in common. Its identity is quick to hash."""

    def __init__(self, chain: Chain, outputs: tuple[Seated, ...]) -> None:
        self.chain, self.outputs = chain, outputs
        folds = ", ".join(dict.fromkeys(fold.name for fold in chain.folds))
        self.name = folds + chain.program.describe("").replace(" of ", " with ", 1)


@lru_cache(1024)
def generating(chain: Chain, outputs: tuple[Seated, ...]) -> Callable[..., Generator]:
    """Return the function from a reduction's generator and the outputs' layouts to the chain's."""
    return partial(_generator, _Kind(chain, outputs))


@lru_cache(16384)
def _generator(kind: _Kind, first: Generator, *outputs: Layout) -> Generator:
    chain = kind.chain

    def plan(make: Generators, program: Program, inputs: list[Layout]) -> Plan:
        assert first.reduced is not None
        _, frame, lines = first.reduced
        strides = [layout.strides_in(frame.shape) for layout in inputs]
        strides += map(Seated.strides, kind.outputs, outputs)
        return make.chain(_after(program, chain), frame, lines, strides)

    pairs = zip(outputs, chain.program.output_dtypes, strict=False)
    return Generator(kind.name, sum([own.size * dtype.itemsize for own, dtype in pairs]), plan)


@lru_cache(1024)
def _after(program: Program, chain: Chain) -> Chain:
    """Return the chain that takes its inputs and scalars from a program's results."""
    builder = Builder()
    given = builder.copy(program, lambda node: None)

    def source(node: Node) -> int | None:
        operation, dtype, args = node
        if chain.is_total(node):
            return builder.add(operation, dtype, args[0] - chain.inputs + len(program.input_dtypes))
        if operation is ops.SCALAR:
            return given[chain.inputs + args[0]]
        return given[args[0]] if operation in INPUTS else None

    return Chain(builder.finish(*builder.copy(chain.program, source)), chain.folds, chain.per_line)
