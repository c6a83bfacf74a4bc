"""Character-based string distances and similarities."""

import numpy as np

from mrql.planner.types import BIGINT, DOUBLE, VARCHAR
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import scalar
from mrql.runtime.functions.size_limits import check_result_size
from mrql.runtime.kernels import text as kernels
from mrql.runtime.kernels.array_types import Ints, Numbers
from mrql.runtime.keys.list_items import assign_item_ids
from mrql.runtime.strings import text

_TWO_STRINGS = [VARCHAR, VARCHAR]
_WINKLER_WEIGHT = 0.1


def _get_code_points(call: Invocation, string: Array) -> tuple[Ints, Numbers]:
    """Return (offsets, code points) of `string`. A row with a NULL argument is empty."""
    return text.to_code_points(arrays.from_text_parts(*arrays.get_text_parts(string), call.valid))


@scalar("levenshtein editdist3", _TWO_STRINGS, returns=BIGINT)
def levenshtein(call: Invocation, left: Array, right: Array) -> Array:
    """The edit distance: the minimum number of insertions, deletions and substitutions."""
    costs, distances = (
        np.empty(text.get_byte_lengths(right).max() + 1, np.int64),
        np.empty(call.length, np.int64),
    )
    kernels.compute_levenshtein(
        *_get_code_points(call, left), *_get_code_points(call, right), costs, distances
    )
    return call.make_result(distances)


@scalar("damerau_levenshtein", _TWO_STRINGS, returns=BIGINT)
def damerau_levenshtein(call: Invocation, left: Array, right: Array) -> Array:
    """Like `levenshtein`, but transposing two adjacent characters is one edit."""
    first, second = _get_code_points(call, left), _get_code_points(call, right)
    cell_count = ((np.diff(first[0]) + 1) * (np.diff(second[0]) + 1)).max(keepdims=True)
    check_result_size(call, 8 * cell_count)
    last_occurrences = np.full(max(first[1].max(initial=0), second[1].max(initial=0)) + 1, -1)
    distances = np.empty(call.length, np.int64)
    kernels.compute_damerau_levenshtein(
        *first, *second, np.empty(cell_count, np.int64), last_occurrences, distances
    )
    return call.make_result(distances)


@scalar("hamming mismatches", _TWO_STRINGS, returns=BIGINT, can_raise=True)
def hamming(call: Invocation, left: Array, right: Array) -> Array:
    """The number of positions at which two texts of equal length differ."""
    (offsets, first), (other_offsets, second) = (
        _get_code_points(call, left),
        _get_code_points(call, right),
    )
    lengths = np.diff(offsets)
    invalid = (lengths == 0) | (lengths != np.diff(other_offsets))
    call.raise_if_any(invalid, "hamming takes two texts of one length, which is not zero")
    return call.make_result(Lists(offsets, None).count_true(first != second))


@scalar("jaccard", _TWO_STRINGS, returns=DOUBLE, can_raise=True)
def jaccard(call: Invocation, left: Array, right: Array) -> Array:
    """The fraction of all their distinct characters that occur in both texts."""

    def count_distinct(string: Array) -> Ints:
        offsets, code_points = _get_code_points(call, string)
        lists = Lists(offsets, arrays.from_values(code_points))
        return lists.count_true(assign_item_ids(lists)[1])

    left_counts, right_counts, union_counts = map(
        count_distinct, (left, right, text.concatenate_rows([left, right]))
    )
    call.raise_if_any((left_counts == 0) | (right_counts == 0), "jaccard does not take empty text")
    return call.make_result(
        (left_counts + right_counts - union_counts) / np.maximum(union_counts, 1)
    )


@scalar(
    "jaro_similarity",
    _TWO_STRINGS,
    [*_TWO_STRINGS, DOUBLE],
    returns=DOUBLE,
    help="Jaro's similarity, from 0 to 1; 0 if it is below `cutoff`.",
)
@scalar(
    "jaro_winkler_similarity",
    _TWO_STRINGS,
    [*_TWO_STRINGS, DOUBLE],
    returns=DOUBLE,
    help="Jaro's similarity, increased for a common prefix; 0 if it is below `cutoff`.",
)
def jaro_similarity(call: Invocation, left: Array, right: Array, cutoff: Array = None) -> Array:
    first, second = _get_code_points(call, left), _get_code_points(call, right)
    weight = 0.0 if call.expr.name == "jaro_similarity" else _WINKLER_WEIGHT
    matched = [np.zeros(len(code_points), np.bool_) for _, code_points in (first, second)]
    scores = np.empty(call.length)
    kernels.compute_jaro_winkler(*first, *second, weight, matched[0], matched[1], scores)
    return call.make_result(
        scores if cutoff is None else scores * (scores >= arrays.get_values(cutoff))
    )
