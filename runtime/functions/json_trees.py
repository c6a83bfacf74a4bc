"""Functions that traverse two JSON documents together, vectorized over each nesting level."""

from functools import reduce

import numpy as np
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.types import BOOLEAN, JSON
from mrql.runtime.casts import json
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists, concat_ranges
from mrql.runtime.columnar.physical_types import TEXT
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import scalar
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.strings import text
from mrql.runtime.strings.json_values import JsonEntries, JsonValues

_MAX_DEPTH = 100


def _increment_depth(depth: int) -> int:
    if depth == _MAX_DEPTH:
        raise Error(f"this JSON is nested more than {_MAX_DEPTH} levels deep")
    return depth + 1


def _get_parent_indices(entries: JsonEntries) -> Ints:
    return Lists(entries.offsets, None).parent_indices


def _get_members(values: JsonValues) -> JsonEntries:
    return values.apply_mask(values.starts_with_any(b"{")).list_entries()


def _find_members(members: JsonEntries, candidates: JsonEntries) -> Ints:
    """For each of `members`, return the index in `candidates` with its row and key, or -1."""
    member_keys, candidate_keys = (
        text.concatenate_rows(
            [
                arrays.from_values(_get_parent_indices(entries)).cast(TEXT),
                ":",
                entries.decode_keys(),
            ]
        )
        for entries in (members, candidates)
    )
    return arrays.get_values(pc.index_in(member_keys, candidate_keys).fill_null(-1)).astype(
        np.int64
    )


def _apply_merge_patch(targets: JsonValues, patches: JsonValues, depth: int = 0) -> Array:
    is_object = patches.starts_with_any(b"{")
    if not is_object.any():
        return patches.to_compact_json()
    old, new = _get_members(targets.apply_mask(is_object)), _get_members(patches)
    merged = _apply_merge_patch(
        old.values.take(_find_members(new, old)), new.values, _increment_depth(depth)
    )
    members = [
        json.format_members(old.decode_keys(), old.values.to_compact_json()),
        json.format_members(new.decode_keys(), merged),
    ]
    retained_indices = np.flatnonzero(
        np.concatenate([_find_members(old, new) < 0, ~new.values.is_null])
    )
    parent_indices = np.concatenate([_get_parent_indices(old), _get_parent_indices(new)])[
        retained_indices
    ]
    offsets = arrays.to_offsets(np.bincount(parent_indices, minlength=len(is_object)))
    items = arrays.take(
        arrays.concat(members), retained_indices[np.argsort(parent_indices, kind="stable")]
    )
    serialized = json.enclose_items("{}", Lists(offsets, items, is_object))
    return pc.coalesce(serialized, patches.apply_mask(~is_object).to_compact_json())


@scalar("json_merge_patch", [JSON, JSON], rest=JSON, returns=JSON, strict=False, can_raise=True)
def json_merge_patch(call: Invocation, *documents: Array) -> Array:
    """The first document patched with each of the others. A null member removes its key."""

    def apply_patch(targets: Array, patches: Array) -> Array:
        old, new = JsonValues.from_array(targets), JsonValues.from_array(patches)
        is_object = old.starts_with_any(b"{")
        return pc.coalesce(
            _apply_merge_patch(old, new.apply_mask(is_object)),
            new.apply_mask(~is_object).to_compact_json(),
        )

    return reduce(apply_patch, documents)


def _is_superset(superset: JsonValues, subset: JsonValues, depth: int = 0) -> Mask:
    """Whether each `superset` value equals `subset` after removing any items and members."""
    container_masks = [
        superset.starts_with_any(bracket) & subset.starts_with_any(bracket)
        for bracket in (b"{", b"[")
    ]
    both_objects, both_arrays = container_masks
    both_scalars = ~subset.starts_with_any(b"{[") & ~superset.starts_with_any(b"{[")
    is_superset = arrays.get_true_mask(
        pc.equal(
            superset.apply_mask(both_scalars).to_compact_json(),
            subset.apply_mask(both_scalars).to_compact_json(),
        )
    )
    if both_objects.any():
        superset_entries, subset_entries = (
            superset.apply_mask(both_objects).list_entries(),
            subset.apply_mask(both_objects).list_entries(),
        )
        matched = _is_superset(
            superset_entries.values.take(_find_members(subset_entries, superset_entries)),
            subset_entries.values,
            _increment_depth(depth),
        )
        is_superset = is_superset | both_objects & (
            Lists(subset_entries.offsets, None).count_true(~matched) == 0
        )
    if both_arrays.any():
        superset_entries, subset_entries = (
            superset.apply_mask(both_arrays).list_entries(),
            subset.apply_mask(both_arrays).list_entries(),
        )
        parent_indices = _get_parent_indices(subset_entries)
        counts = np.diff(superset_entries.offsets)[parent_indices]
        pairs = Lists(arrays.to_offsets(counts), None)
        candidates = superset_entries.values.take(
            concat_ranges(superset_entries.offsets[parent_indices], counts)
        )
        matched = (
            pairs.count_true(
                _is_superset(
                    candidates,
                    subset_entries.values.take(pairs.parent_indices),
                    _increment_depth(depth),
                )
            )
            > 0
        )
        is_superset = is_superset | both_arrays & (
            Lists(subset_entries.offsets, None).count_true(~matched) == 0
        )
    return is_superset


@scalar("json_contains", [JSON, JSON], returns=BOOLEAN, can_raise=True)
def json_contains(call: Invocation, documents: Array, needles: Array) -> Array:
    """Whether the document, or any value inside it, contains the second document.

    It supports up to 100 levels of nesting, as `json_merge_patch` does.
    """
    level_values, needle_values, depth = (
        JsonValues.from_array(documents),
        JsonValues.from_array(needles),
        0,
    )
    row_indices, matched = np.arange(call.length), np.zeros(call.length, np.bool_)
    while len(row_indices):
        matched[row_indices[_is_superset(level_values, needle_values.take(row_indices))]] = True
        children = level_values.apply_mask(
            level_values.starts_with_any(b"{[") & ~matched[row_indices]
        ).list_entries()
        level_values, row_indices, depth = (
            children.values,
            row_indices[_get_parent_indices(children)],
            _increment_depth(depth),
        )
    return call.make_result(matched)
