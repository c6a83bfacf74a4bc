"""Hashes and digests. `hash` gives the same numbers as DuckDB's."""

import binascii
import hashlib
from collections.abc import Buffer
from functools import reduce
from itertools import pairwise

import numpy as np

from mrql.planner import types
from mrql.planner.types import BLOB, UBIGINT, VARCHAR, Type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import scalar
from mrql.runtime.expressions.signatures import ANY
from mrql.runtime.kernels import digests
from mrql.runtime.kernels import text as kernels
from mrql.runtime.kernels.array_types import Bytes, Ints, Numbers, Words
from mrql.runtime.strings import text
from mrql.runtime.temporal.datetimes import DAY
from mrql.runtime.temporal.intervals import IntervalArray

_MULTIPLIER, _NULL_HASH = np.uint64(0xD6E8FEB86659FD93), np.uint64(0xBF58476D1CE4E5B9)
_TEXT_SEED, _SIZE_MULTIPLIER = np.uint64(0xE17A1465), np.uint64(0xC6A4A7935BD1E995)
_MAX_KERNEL_DIGEST_BYTES = 500  # Above this mean size of a value, hashlib is faster.
_HALF_WORD_BITS = np.uint64(32)


def _mix_bits(words: Words) -> Words:
    return (words ^ words >> _HALF_WORD_BITS) * _MULTIPLIER


def _finalize_hash(numbers: Numbers) -> Words:
    unsigned = numbers.astype(np.uint32) if numbers.itemsize < 8 else numbers
    words = _mix_bits(_mix_bits(unsigned.astype(np.uint64)))
    return words ^ words >> _HALF_WORD_BITS


def _hash_primitive(array: Array, data_type: Type) -> Words:
    if arrays.is_bytes(array.type):
        offsets, data = text.get_buffers(array)
        seeds = _TEXT_SEED ^ np.diff(offsets).view(np.uint64) * _SIZE_MULTIPLIER
        kernels.hash_into_seeds(offsets, data, seeds, _MULTIPLIER)
        return _finalize_hash(seeds)
    if data_type == types.INTERVAL:
        months, days, micros = IntervalArray.from_value(array)
        carry_days, micros = np.divmod(micros, DAY)
        carry_months, days = np.divmod(days + carry_days, 30)
        return _finalize_hash(months + carry_months) ^ _finalize_hash(days) ^ _finalize_hash(micros)
    numbers = arrays.get_values(array)
    if numbers.ndim == 2:
        return _finalize_hash(numbers[:, 0]) ^ _finalize_hash(numbers[:, 1])
    if data_type.is_float:
        numbers = np.where(np.isnan(numbers), np.nan, numbers + 0).view(f"u{numbers.itemsize}")
    return _finalize_hash(numbers.astype(np.int32) if 0 < data_type.precision <= 9 else numbers)


def _combine_hashes(hashes: Words | None, column: tuple[Array, Type]) -> Words:
    """Mix `column` into `hashes` of the preceding columns; None for the first column."""
    array, data_type = column
    if data_type.name == "STRUCT":
        *others, last = zip(array.flatten(), data_type.children, strict=True)
        return _combine_hashes(reduce(_combine_hashes, others, hashes), last)
    if data_type.is_nested:
        return _combine_list_hashes(hashes, Lists.from_array(array), data_type)
    column_hashes = (
        np.full(len(array), _NULL_HASH)
        if data_type == types.NULL
        else _hash_primitive(array, data_type)
    )
    if (valid := arrays.get_validity(array)) is not None:
        column_hashes[~valid] = _NULL_HASH
    return column_hashes if hashes is None else _mix_bits(hashes) ^ column_hashes


def _combine_list_hashes(hashes: Words | None, lists: Lists, data_type: Type) -> Words:
    item_type = (
        data_type.item
        if data_type.name == "LIST"
        else types.make_struct_type(("", c) for c in data_type.children)
    )
    item_hashes = _combine_hashes(None, (lists.items, item_type))
    combined = np.full(len(lists.lengths), _NULL_HASH) if hashes is None else hashes.copy()
    row_indices = np.arange(len(combined))
    for index in range(lists.lengths.max(initial=0)):
        row_indices = row_indices[lists.lengths[row_indices] > index]
        current_hashes = item_hashes[lists.starts[row_indices] + index]
        combined[row_indices] = (
            current_hashes
            if hashes is None and index == 0
            else _mix_bits(combined[row_indices]) ^ current_hashes
        )
    return combined


@scalar("hash", [ANY], rest=ANY, returns=UBIGINT, strict=False)
def hash_values(call: Invocation, *values: Array) -> Array:
    """A fast 64-bit hash of any values. It is not cryptographically secure."""
    first, *others = zip(values, call.argument_types, strict=True)
    return arrays.from_values(reduce(_combine_hashes, others, _combine_hashes(None, first)))


@scalar("md5", [VARCHAR], [BLOB], returns=VARCHAR, help="The MD5 digest, in hexadecimal.")
@scalar("sha1", [VARCHAR], [BLOB], returns=VARCHAR, help="The SHA-1 digest, in hexadecimal.")
@scalar("sha256", [VARCHAR], [BLOB], returns=VARCHAR, help="The SHA-256 digest, in hexadecimal.")
def compute_digest(call: Invocation, value: Array) -> Array:
    offsets, data = text.get_buffers(value)
    is_long = len(data) > _MAX_KERNEL_DIGEST_BYTES * call.length
    compute = _digest_with_hashlib if is_long else _digest_with_kernel
    digits = np.frombuffer(binascii.hexlify(compute(call.expr.name, offsets, data)), np.uint8)
    digit_offsets = np.arange(call.length + 1) * (len(digits) // call.length)
    return arrays.from_text_parts(digit_offsets, digits, call.valid)


def _digest_with_hashlib(algorithm: str, offsets: Ints, data: Bytes) -> Buffer:
    hash_bytes, view = getattr(hashlib, algorithm), data.data
    return b"".join(
        hash_bytes(view[start:stop], usedforsecurity=False).digest()
        for start, stop in pairwise(offsets.tolist())
    )


def _digest_with_kernel(algorithm: str, offsets: Ints, data: Bytes) -> Buffer:
    initial_state = digests.INITIAL_STATES[algorithm]
    state = np.empty((len(initial_state), digests.LANES), np.uint32)
    words = np.empty((digests.SCHEDULE_WORDS, digests.LANES), np.uint32)
    final_states = np.tile(initial_state, (len(offsets) - 1, 1))
    digests.compute_digests(offsets, data, state, words, final_states)
    return final_states.astype("<u4" if algorithm == "md5" else ">u4", copy=False).data


@scalar("uuid uuidv4 gen_random_uuid", [], returns=VARCHAR, volatile=True)
def uuid(call: Invocation) -> Array:
    """A random UUID as text, generated for each row. It is not cryptographically secure."""
    octets = call.context.rng.integers(256, size=(call.length, 16), dtype=np.uint8)
    octets[:, 6] = octets[:, 6] & 0x0F | 0x40  # The version.
    octets[:, 8] = octets[:, 8] & 0x3F | 0x80  # The variant.
    return text.format_uuids(octets)
