"""Runtime filters: the keys of one side of a join, pushed down to the scans of the other."""

from collections.abc import Iterator
from dataclasses import replace

from mrql.planner import plan as p
from mrql.planner.expressions import Column, Compare, Literal
from mrql.planner.lowering.fragment import RuntimeFilter
from mrql.planner.lowering.submitter import Submitter
from mrql.planner.types import DATE, TIMESTAMP

type RuntimeFilters = tuple[RuntimeFilter, ...]

_MIN_SCAN_ROWS = 500_000
_MAX_FETCHED_VALUES = 4096


def map_key_to_input(node: p.Plan, input_index: int, key: Column) -> Column | None:
    """The column of an input on which a filter on `node`'s `key` may be applied instead."""
    source = node.inputs[input_index]
    match node:
        case p.Project():
            column = node.items.get(key)
            return column if isinstance(column, Column) else None
        case p.UnionAll():
            return node.mappings[input_index][node.columns.index(key)]
        case p.Aggregate() | p.Window() | p.TopPerKey():
            return key if key in node.keys else None
        case p.Join():
            return _map_key_to_join_input(node, input_index, key)
        case p.Let():
            return key if input_index == 1 else None
        case p.Filter():
            # Directly above a scan, the lowerer orders the condition and the runtime filters.
            return None if isinstance(source, p.Scan) else key
        case p.Unnest() | p.MapRows() | p.Sort(limit=None):
            return key if key in source.columns else None
    return None


def _map_key_to_join_input(join: p.Join, input_index: int, key: Column) -> Column | None:
    key_side = int(key not in join.left.columns)
    if key == join.mark or join.kind not in _FILTERABLE_JOIN_KINDS[key_side]:
        return None
    if input_index == key_side:
        return key
    equal_keys = (
        pair[input_index] for pair in join.keys if pair[key_side] == key and not pair.is_null_safe
    )
    return next((column for column in equal_keys if isinstance(column, Column)), None)


# By input index: the join kinds for which filtering that input equals filtering the output.
_FILTERABLE_JOIN_KINDS = (("inner", "left", "semi", "anti", "mark", "single"), ("inner", "right"))


def push_down_filters(node: p.Plan, input_index: int, filters: RuntimeFilters) -> RuntimeFilters:
    mapped = ((r, map_key_to_input(node, input_index, r.key)) for r in filters)
    return tuple(r._replace(key=key) for r, key in mapped if key is not None)


def get_unpushable_filters(node: p.Plan, filters: RuntimeFilters) -> RuntimeFilters:
    indices = range(len(node.inputs))
    return tuple(
        r for r in filters if all(map_key_to_input(node, i, r.key) is None for i in indices)
    )


def find_target_nodes(node: p.Plan, key: Column) -> Iterator[p.Plan]:
    """The nodes at which the pushdown of a filter on `key` stops."""
    mapped = [
        (source, map_key_to_input(node, input_index, key))
        for input_index, source in enumerate(node.inputs)
    ]
    if all(column is None for _, column in mapped):
        yield node
    for source, column in mapped:
        if column is not None:
            yield from find_target_nodes(source, column)


def add_range_hints(node: p.Plan, filters: RuntimeFilters, stages: Submitter) -> p.Plan:
    """Add the key range of each small filter to a large scan, to prune files and row groups."""
    if filters and isinstance(node, p.Filter) and isinstance(node.source, p.Scan):
        return replace(node, source=add_range_hints(node.source, filters, stages))
    if not (
        filters and isinstance(node, p.Scan) and node.source.estimate_row_count() > _MIN_SCAN_ROWS
    ):
        return node
    hints = list(node.hints)
    for key, stage, source_key in filters:
        is_orderable = key.type.is_integer or key.type in (DATE, TIMESTAMP)
        if (
            is_orderable
            and stages.get_size(stage).row_count * len(stage.columns) <= _MAX_FETCHED_VALUES
        ):
            index = stage.columns.index(source_key)
            if values := {row[index] for row in stages.runner.fetch_rows(stage) or ()} - {None}:
                hints.append(Compare(">=", key, Literal(min(values), key.type)))
                hints.append(Compare("<=", key, Literal(max(values), key.type)))
    return replace(node, hints=tuple(hints))


def is_filtered(plan: p.Plan) -> bool:
    """Whether `plan` may drop rows. An unfiltered table likely matches every foreign key."""
    non_filtering = p.Scan | p.Use | p.Project | p.Aggregate | p.UnionAll
    return not all(isinstance(node, non_filtering) for node in p.walk_plan(plan))
