"""Machine operations and hash functions shared by all kernel modules."""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes
from mrql.runtime.kernels.jit import inline, intrinsic

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_SALT = np.uint64(0x2D358DCCAA6C78A5)


def _define_checked_operation(operation: str) -> Any:
    # Use LLVM's overflow intrinsics: it optimises away a test such as `a + b < a`.
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = getattr(builder, operation)(*arguments)
        parts = [builder.extract_value(result, index) for index in range(2)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.Tuple((types.int64, types.boolean))(types.int64, types.int64), emit_code


@intrinsic
def checked_add(typing: Any, a: Any, b: Any) -> Any:
    """The int64 sum, and whether it overflowed."""
    return _define_checked_operation("sadd_with_overflow")


@intrinsic
def checked_subtract(typing: Any, a: Any, b: Any) -> Any:
    return _define_checked_operation("ssub_with_overflow")


@intrinsic
def checked_multiply(typing: Any, a: Any, b: Any) -> Any:
    return _define_checked_operation("smul_with_overflow")


@intrinsic
def wide_multiply(typing: Any, a: Any, b: Any) -> Any:
    """The low and the high word of the product of two uint64."""
    from llvmlite import ir
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*[builder.zext(argument, wide) for argument in arguments])
        halves = [builder.trunc(half, word) for half in (product, builder.lshr(product, wide(64)))]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(types.uint64, 2)(types.uint64, types.uint64), emit_code


def emit_item_address(
    context: Any, builder: Any, signature: Any, arguments: Any, argument_index: int, llvm_type: Any
) -> Any:
    """Emit a pointer to `array[index]`, the intrinsic's two arguments from `argument_index`."""
    array = context.make_array(signature.args[argument_index])(
        context, builder, arguments[argument_index]
    )
    return builder.bitcast(
        builder.gep(array.data, [arguments[argument_index + 1]]), llvm_type.as_pointer()
    )


@intrinsic
def load_word(typing: Any, data: Any, position: Any) -> Any:
    """The eight bytes at `position`, as a little-endian uint64. All must be in bounds."""
    from llvmlite import ir
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = emit_item_address(context, builder, signature, arguments, 0, ir.IntType(64))
        return builder.load(address, align=1)

    return types.uint64(data, types.int64), emit_code


@intrinsic
def store_word(typing: Any, data: Any, position: Any, word: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = emit_item_address(context, builder, signature, arguments, 0, ir.IntType(64))
        builder.store(arguments[2], address, align=1)

    return types.void(data, types.int64, types.uint64), emit_code


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Prefetch `array[position]` of a one-dimensional array. `position` may be out of bounds."""
    from llvmlite import ir
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = emit_item_address(context, builder, signature, arguments, 0, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
        builder.call(function, [address, flag(0), flag(3), flag(1)])

    return types.void(array, types.int64), emit_code


@intrinsic
def swap_bytes(typing: Any, word: Any) -> Any:
    from numba import types

    return types.uint64(types.uint64), lambda _, builder, __, words: builder.bswap(words[0])


@intrinsic
def count_trailing_zeros(typing: Any, word: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), emit_code


@intrinsic
def count_ones(typing: Any, word: Any) -> Any:
    from numba import types

    return types.int64(types.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


@intrinsic
def select_branchless(typing: Any, condition: Any, when_true: Any, when_false: Any) -> Any:
    """Select without branching. LLVM would compile an `if` to an often mispredicted branch."""
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        selected = builder.select(*arguments)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    return types.int64(types.boolean, types.int64, types.int64), emit_code


@inline
def to_index(index: Any) -> Any:
    """Cast a non-negative index to uint64, which omits numba's negative-index wraparound."""
    return np.uint64(index)


@inline
def to_signed(number: Any) -> Any:
    """Cast to int64. numba promotes arithmetic on mixed int64 and uint64 to float64."""
    return np.int64(number)


@inline
def peek_byte(data: Bytes, position: int, stop: int) -> Any:
    return np.int64(data[to_index(position)]) if position < stop else 0


@inline
def load_prefix(data: Bytes, start: int, count: int) -> Any:
    """The first `count` bytes at `start`, at most eight, padded with zeros."""
    if start + 8 <= len(data):
        word = load_word(data, start)
        return word if count >= 8 else word & np.uint64((1 << (8 * count)) - 1)
    word = np.uint64(0)
    for offset in range(min(count, len(data) - start)):
        word |= np.uint64(data[to_index(start + offset)]) << np.uint64(8 * offset)
    return word


@inline
def mix_hash(seed: Any, word: Any) -> Any:
    """Combine `word` with the hash `seed`. The result is the same on every machine."""
    low, high = wide_multiply(np.uint64(seed) ^ np.uint64(word) ^ _HASH_SALT, _HASH_MULTIPLIER)
    return low ^ high


@inline
def hash_bytes(data: Bytes, start: int, stop: int) -> Any:
    state = np.uint64(stop - start) * _HASH_MULTIPLIER
    while stop - start > 8:
        state = mix_hash(state, load_word(data, start))
        start += 8
    return mix_hash(state, load_prefix(data, start, stop - start))


@inline
def are_bytes_equal(
    left: Bytes, left_start: int, right: Bytes, right_start: int, count: int
) -> Any:
    while count > 8:
        if load_word(left, left_start) != load_word(right, right_start):
            return False
        left_start, right_start, count = left_start + 8, right_start + 8, count - 8
    return load_prefix(left, left_start, count) == load_prefix(right, right_start, count)


@inline
def copy_bytes(source: Bytes, start: int, target: Bytes, position: int, count: int) -> None:
    """Copy `count` bytes. Up to seven more bytes of `target`, within bounds, may be overwritten."""
    if start + count + 8 <= len(source) and position + count + 8 <= len(target):
        for offset in range(0, count, 8):
            store_word(target, position + offset, load_word(source, start + offset))
    else:
        for offset in range(count):
            target[to_index(position + offset)] = source[to_index(start + offset)]
