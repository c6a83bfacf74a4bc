"""Bytes and numbers as text, and back: UTF-8, hexadecimal, binary, base64 and URLs."""

import binascii
import string as characters

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.types import BIGINT, BLOB, HUGEINT, INTEGER, UBIGINT, VARCHAR
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import zero_nulls
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.columnar.physical_types import TEXT, get_storage_type
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import scalar
from mrql.runtime.kernels.array_types import Bytes, Ints, Mask
from mrql.runtime.strings import regex, text

_DIGITS = np.frombuffer((characters.digits + characters.ascii_uppercase).encode(), np.uint8)
_HEX_VALUES = np.array([bytes(_DIGITS[:16]).find(bytes([b]).upper()) for b in range(256)], np.int8)
_URL_SAFE = np.isin(
    np.arange(256), list((characters.ascii_letters + characters.digits + "-_.~").encode())
)
_PERCENT = ord("%")
_INTEGER_SIGNATURES = ([BIGINT], [UBIGINT], [HUGEINT])
_BASE64_PATTERN = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?"


def _decode_utf8(call: Invocation, raw: Array) -> Array:
    try:
        return raw.cast(TEXT)
    except pa.ArrowInvalid:
        raise Error(f"{call.expr.name} was given bytes that are not UTF-8 text") from None


def _make_blobs(offsets: Ints, data: Bytes, valid: Mask | None) -> Array:
    return arrays.from_text_parts(offsets, data, valid, get_storage_type(BLOB))


@scalar("encode", [VARCHAR], returns=BLOB)
def encode(call: Invocation, string: Array) -> Array:
    """The UTF-8 bytes of the text."""
    return string.view(get_storage_type(BLOB))


@scalar("decode", [BLOB], returns=VARCHAR, can_raise=True)
def decode(call: Invocation, raw: Array) -> Array:
    """UTF-8 bytes as text."""
    return _decode_utf8(call, raw)


def _to_hex_digits(data: Bytes) -> Bytes:
    return np.frombuffer(bytearray(binascii.hexlify(data.data).upper()), np.uint8)


def _to_digits(call: Invocation, data: Bytes) -> tuple[Bytes, int]:
    """Return `data` as digits in the call's base, and the number of digits per byte."""
    if call.expr.name == "hex":
        return _to_hex_digits(data), 2
    return np.unpackbits(data) + np.uint8(_DIGITS[0]), 8


@scalar("hex to_hex", [VARCHAR], [BLOB], returns=VARCHAR, help="The bytes in hexadecimal.")
@scalar("bin to_binary", [VARCHAR], returns=VARCHAR, help="The bytes in binary.")
def bytes_to_digits(call: Invocation, value: Array) -> Array:
    offsets, data = text.get_buffers(value)
    digits, width = _to_digits(call, data)
    return arrays.from_text_parts(offsets * width, digits, call.valid)


def _strip_leading_zeros(digits: Bytes, min_digits: Ints | int, valid: Mask | None) -> Array:
    """Convert each row of `digits` to text, stripping leading zeros down to `min_digits`."""
    row_count, width = digits.shape
    nonzero = digits != _DIGITS[0]
    nonzero[:, -1] = True
    stops = np.arange(1, row_count + 1) * width
    return text.extract_spans(
        digits.ravel(), stops - np.maximum(width - nonzero.argmax(1), min_digits), stops, valid
    )


@scalar("hex to_hex", *_INTEGER_SIGNATURES, returns=VARCHAR, help="The number in hexadecimal.")
@scalar("bin to_binary", *_INTEGER_SIGNATURES, returns=VARCHAR, help="The number in binary.")
def number_to_digits(call: Invocation, number: Array) -> Array:
    big_endian = arrays.get_values(number).view(np.uint8).reshape(call.length, -1)[:, ::-1].ravel()
    return _strip_leading_zeros(
        _to_digits(call, big_endian)[0].reshape(call.length, -1), 1, call.valid
    )


@scalar(
    "to_base",
    [BIGINT, INTEGER],
    [BIGINT, INTEGER, INTEGER],
    returns=VARCHAR,
    constant_args=[1, 2],
    can_raise=True,
)
def to_base(call: Invocation, number: Array, base: int, width: int = 0) -> Array:
    """The number in a base from 2 to 36, padded with zeros to `width`."""
    quotients = zero_nulls(arrays.get_values(number), call.valid)
    if (quotients < 0).any() or not (2 <= base <= len(_DIGITS) and 0 <= width <= 64):
        raise Error("to_base takes a number from 0, a base from 2 to 36, and a width up to 64")
    digit_columns: list[Bytes] = []
    while not digit_columns or len(digit_columns) < width or quotients.any():
        quotients, digit = np.divmod(quotients, base)
        digit_columns.append(_DIGITS[digit])
    return _strip_leading_zeros(np.stack(digit_columns[::-1], axis=1), width, call.valid)


@scalar("unhex from_hex", [VARCHAR], returns=BLOB, can_raise=True, help="Hexadecimal as bytes.")
@scalar("unbin from_binary", [VARCHAR], returns=BLOB, can_raise=True, help="Binary as bytes.")
def parse_digits(call: Invocation, string: Array) -> Array:
    bits = 4 if call.expr.name == "unhex" else 1
    width, string = 8 // bits, text.fill_nulls(string)
    zeros = pc.binary_repeat(
        text.make_scalar("0"), arrays.from_values(-text.get_byte_lengths(string) % width)
    )
    offsets, data = text.get_buffers(text.concatenate_rows([zeros, string]))
    digits = _HEX_VALUES[data].view(np.uint8)
    if (digits >> bits).any():
        raise Error(f"{call.expr.name} takes only the digits of base {1 << bits}")
    weights = (1 << bits * np.arange(width)[::-1]).astype(np.uint8)
    return _make_blobs(offsets // width, digits.reshape(-1, width) @ weights, call.valid)


@scalar("base64 to_base64", [BLOB], returns=VARCHAR)
def to_base64(call: Invocation, raw: Array) -> Array:
    """The bytes in base64."""
    # Zero-pad each row to a multiple of 3 bytes, so that one call encodes all rows.
    padding_sizes = -text.get_byte_lengths(raw) % 3
    zeros = arrays.take(to_array([bytes(count) for count in range(3)], BLOB), padding_sizes)
    offsets, data = text.get_buffers(text.concatenate_rows([raw, zeros]))
    encoded = np.frombuffer(bytearray(binascii.b2a_base64(data.data)), np.uint8)
    offsets = offsets // 3 * 4
    for count in (1, 2):
        encoded[offsets[1:][padding_sizes >= count] - count] = ord("=")
    return arrays.from_text_parts(offsets, encoded, call.valid)


@scalar("from_base64", [VARCHAR], returns=BLOB, can_raise=True)
def from_base64(call: Invocation, string: Array) -> Array:
    """Base64 as bytes."""
    well_formed = arrays.get_true_mask(regex.compile_regex(_BASE64_PATTERN).is_full_match(string))
    call.raise_if_any(~well_formed, "from_base64 was given text that is not base64")
    decoded = text.from_bytes(map(binascii.a2b_base64, text.to_bytes(string)), call.valid)
    return decoded.view(get_storage_type(BLOB))


@scalar("url_encode", [VARCHAR], returns=VARCHAR)
def url_encode(call: Invocation, string: Array) -> Array:
    """The text with all but letters, digits and `-_.~` written as `%XX`."""
    offsets, data = text.get_buffers(string)
    unsafe = np.flatnonzero(~_URL_SAFE.take(data))
    widths = np.ones(len(data), np.int64)
    widths[unsafe] = 3
    encoded, escape_indices = data.repeat(widths), unsafe + 2 * np.arange(len(unsafe))
    encoded[escape_indices] = _PERCENT
    encoded[escape_indices + 1], encoded[escape_indices + 2] = (
        _to_hex_digits(data[unsafe]).reshape(-1, 2).T
    )
    return arrays.from_text_parts(offsets + 2 * unsafe.searchsorted(offsets), encoded, call.valid)


@scalar("url_decode", [VARCHAR], returns=VARCHAR, can_raise=True)
def url_decode(call: Invocation, string: Array) -> Array:
    """The text with each `%XX` read as a byte."""
    offsets, data = text.get_buffers(string)
    escape_indices = np.flatnonzero(data == _PERCENT)
    escape_indices = escape_indices[
        escape_indices + 2 < offsets[offsets.searchsorted(escape_indices, side="right")]
    ]
    high, low = _HEX_VALUES[data[escape_indices + 1]], _HEX_VALUES[data[escape_indices + 2]]
    is_valid = (high | low) >= 0
    escape_indices, data = escape_indices[is_valid], data.copy()
    data[escape_indices] = (high << 4 | low)[is_valid].view(np.uint8)
    decoded = np.delete(data, np.concatenate([escape_indices + 1, escape_indices + 2]))
    return _decode_utf8(
        call, _make_blobs(offsets - 2 * escape_indices.searchsorted(offsets), decoded, call.valid)
    )
