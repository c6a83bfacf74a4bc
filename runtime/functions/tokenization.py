"""Tokenization, n-grams and URL hosts: the map phase of the classic MapReduce jobs."""

import numpy as np

from mrql.planner.expressions import Expr
from mrql.planner.types import BIGINT, VARCHAR, Type, make_list_type, make_struct_type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists, concat_ranges, zero_nulls
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import scalar
from mrql.runtime.expressions.signatures import T
from mrql.runtime.functions.size_limits import check_result_size
from mrql.runtime.kernels import simd_search, words
from mrql.runtime.kernels import text as kernels
from mrql.runtime.kernels.array_types import Bytes, Ints, Numbers, Words
from mrql.runtime.strings import regex, text

_PAIR_FIELD_NAMES = ("word", "neighbor")
_MIN_SLOT_COUNT, _MAX_INITIAL_SLOT_COUNT = 1 << 11, 1 << 17
_ONE = np.uint64(1)
# The tokenizer's character class of each code point, computed on first occurrence.
_character_classes = np.zeros(1 << 21, np.uint8)


@scalar("tokenize", [VARCHAR], returns=make_list_type(VARCHAR))
def tokenize(call: Invocation, string: Array) -> Array:
    """The words of `lower(text)`: runs of letters, marks and digits, and single Han characters."""
    row_offsets, data = text.get_buffers(text.fill_nulls(string))
    start_bits, end_bits = _find_word_boundaries(data, row_offsets)
    block_word_offsets = arrays.to_offsets(np.bitwise_count(start_bits))
    lower_bit_masks = (_ONE << (row_offsets & 63).astype(np.uint64)) - _ONE
    offsets = block_word_offsets[row_offsets >> 6] + np.bitwise_count(
        start_bits[row_offsets >> 6] & lower_bit_masks
    )
    codes, dictionary = _intern_words(data, start_bits, end_bits, int(offsets[-1]))
    return Lists(
        offsets, arrays.make_dictionary_array(codes, text.to_lowercase(dictionary)), call.valid
    ).to_array()


def _find_word_boundaries(data: Bytes, row_offsets: Ints) -> tuple[Words, Words]:
    """Return two bitmaps over `data`: bytes that start a word, and bytes that cannot extend one."""
    while True:
        word_bits, break_bits = np.zeros((2, len(data) // simd_search.BLOCK + 2), np.uint64)
        if not simd_search.mark_words(data, row_offsets, _character_classes, word_bits, break_bits):
            break
        _classify_code_points(np.flatnonzero(_character_classes == simd_search.REQUESTED))
    continuation_bits = word_bits << _ONE
    continuation_bits[1:] |= word_bits[:-1] >> np.uint64(63)
    return word_bits & (~continuation_bits | break_bits), ~word_bits | break_bits


def _classify_code_points(code_points: Ints) -> None:
    characters = text.from_code_points(np.arange(len(code_points) + 1), code_points)
    is_han, is_letter = (
        arrays.get_true_mask(regex.compile_regex(pattern).has_match(characters))
        for pattern in (r"\p{Han}", r"[\p{L}\p{M}\p{Nd}]")
    )
    _character_classes[code_points] = np.select(
        [is_han, is_letter], [simd_search.IDEOGRAPH, simd_search.LETTER], simd_search.SEPARATOR
    )


def _intern_words(
    data: Bytes, start_bits: Words, end_bits: Words, word_count: int
) -> tuple[Numbers, Array]:
    """Dictionary-encode `word_count` words. Return their codes and the dictionary."""
    slot_count = int(
        np.clip(1 << (word_count // 4).bit_length(), _MIN_SLOT_COUNT, _MAX_INITIAL_SLOT_COUNT)
    )
    codes, scratch = np.empty(word_count, np.int32), np.empty(4 * words.MAX_GROUP_SIZE, np.int64)
    table, spans = np.zeros(2 * slot_count, np.uint64), np.empty((2, slot_count // 2), np.int64)
    block = entry_count = code_count = 0
    while True:
        (starts, stops), remaining_codes = spans, codes[code_count:]
        block, entry_count, added_count = words.intern_words(
            data,
            start_bits,
            end_bits.view(np.uint8),
            block,
            entry_count,
            table,
            starts,
            stops,
            remaining_codes,
            scratch,
        )
        if block == len(start_bits):
            return codes, text.extract_spans(data, starts[:entry_count], stops[:entry_count])
        code_count += added_count
        old_table, table = table, np.zeros(4 * len(table), np.uint64)
        words.rehash_table(old_table, table)
        spans = np.tile(spans, 4)


@scalar(
    "ngrams",
    [make_list_type(T), BIGINT],
    returns=make_list_type(make_list_type(T)),
    accepts_dictionary=True,
    can_raise=True,
)
def ngrams(call: Invocation, items: Array, size: Array) -> Array:
    """Every sequence of `size` consecutive items, as lists."""
    lists, sizes = Lists.from_array(items), arrays.get_values(size)
    call.raise_if_any(sizes < 1, "the size of an n-gram must be at least 1")
    counts = zero_nulls(np.maximum(lists.lengths - sizes + 1, 0), call.valid)
    check_result_size(call, counts * sizes, 16)
    widths = np.repeat(sizes, counts)
    ngram_items = arrays.take(
        lists.items, concat_ranges(concat_ranges(lists.starts, counts), widths)
    )
    ngram_lists = Lists(arrays.to_offsets(widths), ngram_items)
    return Lists(arrays.to_offsets(counts), ngram_lists.to_array(), call.valid).to_array()


def _infer_neighbors_type(arguments: tuple[Expr, ...]) -> Type:
    return make_list_type(
        make_struct_type((name, arguments[0].type.item) for name in _PAIR_FIELD_NAMES)
    )


@scalar(
    "neighbors",
    [make_list_type(T), BIGINT],
    returns=_infer_neighbors_type,
    accepts_dictionary=True,
    can_raise=True,
)
def neighbors(call: Invocation, items: Array, distance: Array) -> Array:
    """`{word, neighbor}` for each ordered pair of distinct positions at most `distance` apart."""
    lists = Lists.from_array(items)
    call.raise_if_any(
        arrays.get_values(distance) < 0, "the distance of neighbors must not be negative"
    )
    max_distances = np.maximum(lists.lengths - 1, 0)
    distances = zero_nulls(np.minimum(arrays.get_values(distance), max_distances), call.valid)
    counts = distances * (2 * lists.lengths - distances - 1)
    check_result_size(call, counts, 8)
    use_codes = arrays.is_dictionary_encoded(lists.items) and not lists.items.null_count
    codes = lists.items.indices if use_codes else None
    sources = (
        np.arange(len(lists.items), dtype=np.int32) if codes is None else arrays.get_values(codes)
    )
    pair_columns = np.empty((2, counts.sum()), np.int32)
    words.pair_neighbors(lists.offsets, sources, distances, *pair_columns)
    fields = [
        arrays.make_dictionary_array(column, lists.items.dictionary)
        if use_codes
        else arrays.take(lists.items, column)
        for column in pair_columns
    ]
    return Lists(
        arrays.to_offsets(counts), arrays.from_fields(fields, _PAIR_FIELD_NAMES), call.valid
    ).to_array()


@scalar("url_host", [VARCHAR], returns=VARCHAR)
def url_host(call: Invocation, url: Array) -> Array:
    """The host of a URL, in lower case, without its user or port. The scheme may be absent."""
    offsets, data = text.get_buffers(url)
    starts, stops = np.empty((2, call.length), np.int64)
    kernels.find_hosts(offsets, data, starts, stops)
    return text.to_lowercase(text.extract_spans(data, starts, stops, call.valid))
