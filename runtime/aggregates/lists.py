"""Aggregates that collect every value."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.expressions import Expr
from mrql.planner.types import JSON, VARCHAR, make_list_type
from mrql.runtime.aggregates.aggregate_function import AggregateFunction, AggregateSetup
from mrql.runtime.aggregates.buffered_state import BufferedAggregate, GroupedRows, collect_lists
from mrql.runtime.aggregates.order_keys import sort_within_groups
from mrql.runtime.aggregates.registry import aggregate
from mrql.runtime.casts import bind_cast, json
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists
from mrql.runtime.columnar.physical_types import TEXT
from mrql.runtime.expressions.signatures import ANY, ResolvedTypes, T
from mrql.runtime.strings import text


@aggregate(
    "list array_agg",
    [T],
    returns=make_list_type(T),
    skip_nulls=[],
    ordered=True,
    has_compact_state=False,
)
def _build_list(setup: AggregateSetup) -> AggregateFunction:
    """The values as a list, NULLs too."""
    return BufferedAggregate(
        setup.data_types, lambda rows, group_count: collect_lists(rows, group_count, setup.order)
    )


def _resolve_text_types(arguments: Sequence[Expr]) -> ResolvedTypes:
    return ResolvedTypes([VARCHAR] * len(arguments), VARCHAR)


@aggregate(
    "string_agg group_concat listagg",
    [ANY],
    [ANY, VARCHAR],
    returns=_resolve_text_types,
    value_count=1,
    ordered=True,
    has_compact_state=False,
)
def _build_string_agg(setup: AggregateSetup) -> AggregateFunction:
    """The values as text, with a separator between them: a comma by default."""
    (separator,) = setup.constants or (",",)

    def finish_groups(rows: GroupedRows, group_count: int) -> Array:
        if separator is None:
            return pa.nulls(group_count, TEXT)
        parts = arrays.decode_dictionary(collect_lists(rows, group_count, setup.order))
        return pc.binary_join(parts, text.make_scalar(separator))

    return BufferedAggregate(setup.data_types, finish_groups)


@aggregate(
    "json_group_array", [ANY], returns=JSON, skip_nulls=[], ordered=True, has_compact_state=False
)
def _build_json_array(setup: AggregateSetup) -> AggregateFunction:
    """The values as a JSON array."""

    def finish_groups(rows: GroupedRows, group_count: int) -> Array:
        collected = collect_lists(rows, group_count, setup.order)
        return json.to_json(
            collected, make_list_type(setup.data_types[0]), bind_cast(setup.context.settings)
        )

    return BufferedAggregate(setup.data_types, finish_groups)


def _resolve_object_types(arguments: Sequence[Expr]) -> ResolvedTypes:
    return ResolvedTypes([VARCHAR, arguments[1].type], JSON)


@aggregate(
    "json_group_object",
    [ANY, ANY],
    returns=_resolve_object_types,
    skip_nulls=[],
    ordered=True,
    has_compact_state=False,
)
def _build_json_object(setup: AggregateSetup) -> AggregateFunction:
    """A JSON object of the keys and values."""

    def finish_groups(rows: GroupedRows, group_count: int) -> Array:
        offsets, indices = sort_within_groups(rows.ids, group_count, rows.columns, setup.order)
        keys, values = (arrays.take(column, indices) for column in rows.columns[:2])
        if keys.null_count:
            raise Error("the keys of a JSON object must not be NULL")
        json_values = json.to_json(values, setup.data_types[1], bind_cast(setup.context.settings))
        members = Lists(offsets, json.format_members(keys, json_values), np.diff(offsets) > 0)
        return json.enclose_items("{}", members)

    return BufferedAggregate(setup.data_types, finish_groups)
