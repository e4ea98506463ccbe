"""What numba lacks for kernels that work on raw memory. Only kernels import this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from llvmlite.binding import llvm_version_info
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from xarrgpu._kernels.host_words import BLOCK

_VECTOR_BITS = 512
_WORD, _HINT = ir.IntType(64), ir.IntType(32)
_BYTES = ir.IntType(8).as_pointer()


def pack_lanes(itemsize: int) -> int:
    """Return how many items `pack` takes, or zero if this processor cannot."""
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    return _VECTOR_BITS // 8 // itemsize if itemsize in (4, 8) and "+avx512f" in features else 0


def _pointer(context: Any, address: Any, element: Any) -> Any:
    result = types.CPointer(element.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(address, element), generate


def _stack_block(context: Any, element: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(element.instance_type), BLOCK)

    return types.CPointer(element.instance_type)(element), generate


def _procedure(emit: Callable[..., object], *parameters: Any) -> Any:
    """Type an intrinsic without a result, whose code `emit` writes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit(context, builder, *args)
        return context.get_dummy_value()

    return types.void(*parameters), generate


def _call_address(builder: Any, address: Any, arguments: Sequence[Any]) -> None:
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


def _call(context: Any, address: Any, words: Any) -> Any:
    def emit(context: Any, builder: Any, address: Any, words: Any) -> None:
        _call_address(builder, address, cgutils.unpack_tuple(builder, words))

    return _procedure(emit, types.int64, types.UniTuple(types.int64, len(words)))


def _call_numpy(context: Any, loop: Any, count: Any, addresses: Any, strides: Any) -> Any:
    def emit(context: Any, builder: Any, loop: Any, count: Any, *rows: Any) -> None:
        entry = builder.inttoptr(loop, _WORD.as_pointer())
        function, first, last = (builder.load(builder.gep(entry, [_WORD(k)])) for k in range(3))
        arrays = [cgutils.alloca_once_value(builder, each) for each in (rows[0], count, rows[1])]
        _call_address(builder, function, [first, *arrays, last])

    row = types.UniTuple(types.int64, len(addresses))
    return _procedure(emit, types.int64, types.int64, row, row)


def _copy(context: Any, target: Any, source: Any, nbytes: Any) -> Any:
    def emit(context: Any, builder: Any, target: Any, source: Any, nbytes: Any) -> None:
        ends = [builder.inttoptr(address, _BYTES) for address in (target, source)]
        cgutils.raw_memcpy(builder, *ends, nbytes, 1)

    return _procedure(emit, types.int64, types.int64, types.int64)


def _choose(context: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    kind = context.unify_pairs(types.unliteral(chosen), types.unliteral(otherwise))
    return kind(types.boolean, kind, kind), generate


class _Distinct(ir.MDValue):  # type: ignore[misc]
    """Metadata with an identity, which llvmlite cannot make."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, module: Any) -> None:
        super().__init__(module, (), name=str(len(module.metadata)))

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)


def _pack(context: Any, target: Any, source: Any, flags: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, source, flags = args
        item = context.get_data_type(signature.args[0].dtype)
        lanes = _VECTOR_BITS // item.width
        vector, marks = ir.VectorType(item, lanes), ir.VectorType(ir.IntType(8), lanes)
        values = builder.load(builder.bitcast(source, vector.as_pointer()), align=1)
        loaded = builder.load(builder.bitcast(flags, marks.as_pointer()), align=1)
        mask = builder.icmp_unsigned("!=", loaded, marks(None))
        kind = ir.FunctionType(vector, [vector, vector, mask.type])
        name = f"llvm.x86.avx512.mask.compress.v{lanes}{item}"
        compress = cgutils.get_or_insert_function(builder.module, kind, name)
        packed = builder.call(compress, [values, values, mask])
        builder.store(packed, builder.bitcast(target, vector.as_pointer()), align=1)
        return builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(lanes))), _WORD)

    return types.int64(target, source, flags), generate


def _avoid_gathers(context: Any, function: Any) -> None:
    """x86's instructions for scattered elements are several times slower than single loads."""
    triple, _, features = context.codegen().magic_tuple()
    if triple.startswith("x86_64") and features and llvm_version_info >= (18,):
        # llvmlite's own method takes only the attributes that it knows.
        text = f'"target-features"="{features},+prefer-no-gather,+prefer-no-scatter"'
        set.add(function.attributes, text)


def _each(typing: Any, count: Any, function: Any, arguments: Any) -> Any:
    kinds = [types.unliteral(kind) for kind in arguments]
    signature = function.get_call_type(typing, (types.int64, *kinds), {})

    def emit(context: Any, builder: Any, count: Any, _: Any, packed: Any) -> None:
        module, values = builder.module, cgutils.unpack_tuple(builder, packed)
        _avoid_gathers(context, builder.function)
        group, identity = _Distinct(module), _Distinct(module)
        with cgutils.for_range(builder, count) as loop:
            body = builder.block
            context.get_function(function, signature)(builder, [loop.index, *values])
            latch = builder.block
        # Inlining hands the group on to each load and store of the function.
        for instruction in body.instructions:
            if isinstance(instruction, ir.CallInstr):
                instruction.set_metadata("llvm.access.group", group)
        # Blocks are short and in the cache, so unrolling would only add to the time to compile.
        hints = {"parallel_accesses": [group], "interleave.count": [_HINT(1)], "unroll.disable": []}
        nodes = [module.add_metadata([f"llvm.loop.{name}", *hints[name]]) for name in hints]
        identity.operands = (identity, *nodes)
        latch.terminator.set_metadata("llvm.loop", identity)

    return _procedure(emit, types.int64, function, arguments)


# pointer(address, np.float32): indexing it has no negative-index check, so loops vectorise.
pointer = intrinsic(_pointer)
# stack_block(np.float32): room for BLOCK values, which the compiler knows nothing else points to.
stack_block = intrinsic(_stack_block)
# call(address, (a, b)): calls a compiled function of int64 words.
call = intrinsic(_call)
# call_numpy(loop, count, addresses, strides): `loop` is the address of the words of a `Loop`.
call_numpy = intrinsic(_call_numpy)
# copy(target, source, nbytes)
copy = intrinsic(_copy)
# choose(condition, a, b): numba takes far longer to compile a branch.
choose = intrinsic(_choose)
# pack(target, source, flags): stores a vector of integers, flagged ones first, and counts those.
pack = intrinsic(_pack)
# each(count, function, (a, b)): calls `function(i, a, b)` for each i, and promises that no call
# touches what another writes. The loop then vectorises with any number of operands, even in place.
each = intrinsic(_each)
