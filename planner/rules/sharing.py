"""Decides which subplans are materialised once for several consumers."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import fields
from typing import Any

from mrql.planner import plan as p
from mrql.planner.catalog import Catalog
from mrql.planner.estimates import Estimator
from mrql.planner.expressions import Column
from mrql.planner.rules.properties import is_deterministic, is_rename_only
from mrql.planner.traversal import copy_plan, is_traversable, map_inputs


class SharedSubplan:
    """A builder for a `Let` and its `Use` nodes."""

    def __init__(self, definition: p.Plan) -> None:
        self._definition = definition
        self._relation = p.Relation("shared")

    def make_use(self, columns: Iterable[Column] | None = None) -> p.Plan:
        """Return a `Use` of the definition that outputs `columns`, by default new columns."""
        defined = self._definition.columns
        use_columns = map(Column.with_new_id, defined) if columns is None else columns
        return p.Use(self._relation, dict(zip(use_columns, defined, strict=True)))

    def wrap_in_let(self, body: p.Plan) -> p.Plan:
        return p.Let(self._relation, self._definition, body)


def inline_lets(plan: p.Plan) -> p.Plan:
    """Inline each definition that has a single use or is a trivial scan."""
    use_counts = Counter[p.Relation]()
    _count_uses(plan, use_counts, {}, 0)
    inlined: dict[p.Relation, p.Plan] = {}

    def visit(node: p.Plan) -> p.Plan:
        if isinstance(node, p.Let) and not use_counts[node.relation]:
            return visit(node.body)
        if isinstance(node, p.Let):
            definition = visit(node.definition)
            if use_counts[node.relation] > 1 and not _is_trivial_scan(definition):
                return p.Let(node.relation, definition, visit(node.body))
            inlined[node.relation] = definition
            return visit(node.body)
        if isinstance(node, p.Use) and node.relation in inlined:
            inlined_plan, new_columns = inlined[node.relation], dict[Column, Column]()
            if use_counts[node.relation] > 1:
                inlined_plan, new_columns = copy_plan(inlined_plan)
            return p.Project(
                inlined_plan,
                {use_column: new_columns.get(c, c) for use_column, c in node.items.items()},
            )
        return map_inputs(node, visit)

    return visit(plan)


def _count_uses(
    plan: p.Plan, use_counts: Counter[p.Relation], depths: dict[p.Relation, int], depth: int
) -> None:
    """Count uses; one in a loop, of a definition outside it, counts as 2. `depth` is loop depth."""
    if isinstance(plan, p.Use):
        use_counts[plan.relation] += 1 if depths.get(plan.relation) == depth else 2
    elif isinstance(plan, p.Let):
        depths[plan.relation] = depth
        _count_uses(plan.body, use_counts, depths, depth)
        if use_counts[plan.relation]:
            _count_uses(plan.definition, use_counts, depths, depth)
    else:
        for position, source in enumerate(plan.inputs):
            _count_uses(
                source, use_counts, depths, depth + (isinstance(plan, p.Loop) and position > 0)
            )


def _is_trivial_scan(plan: p.Plan) -> bool:
    if isinstance(plan, p.Project):
        return is_rename_only(plan) and _is_trivial_scan(plan.source)
    return isinstance(plan, p.Scan | p.Use)


def lift_lets(plan: p.Plan) -> p.Plan:
    """Move a `Let` above its parent, so that it does not separate nodes that a rule matches."""
    if isinstance(plan, p.Loop | p.Write):
        return plan
    inputs = plan.inputs
    for position, source in enumerate(inputs[:1] if isinstance(plan, p.Let) else inputs):
        if isinstance(source, p.Let):
            new_body = plan.with_inputs((*inputs[:position], source.body, *inputs[position + 1 :]))
            return p.Let(source.relation, source.definition, lift_lets(new_body))
    return plan


def rewrite_global_window_as_join(plan: p.Plan, estimator: Estimator, catalog: Catalog) -> p.Plan:
    """Parallelise `f(x) OVER ()` on a large input by joining each row to one aggregate row."""
    if not isinstance(plan, p.Window) or plan.keys or plan.order:
        return plan
    calls = {column: call.function for column, call in plan.calls.items()}
    all_combinable = all(
        c.has_compact_state and not c.udf and catalog.is_aggregate(c.name) for c in calls.values()
    )
    all_entire_partition = all(call.frame.is_entire_partition for call in plan.calls.values())
    if not (
        all_combinable
        and all_entire_partition
        and estimator.estimate_row_count(plan.source) > catalog.settings.batch_rows
    ):
        return plan
    shared = SharedSubplan(copy_plan(plan.source)[0])
    aggregate, new_columns = copy_plan(p.Aggregate(shared.make_use(plan.source.columns), (), calls))
    renamed = p.Project(aggregate, {column: new_columns[column] for column in calls})
    return inline_lets(
        shared.wrap_in_let(p.Join("left", shared.make_use(plan.source.columns), renamed))
    )


def share_repeated_aggregates(plan: p.Plan) -> p.Plan:
    """Compute structurally identical aggregate subplans only once."""
    if isinstance(plan, p.Write):
        return map_inputs(plan, share_repeated_aggregates)
    shared: list[SharedSubplan] = []
    uses: dict[p.Plan, p.Plan] = {}
    for duplicates in _find_repeated_aggregates(plan):
        shared.append(SharedSubplan(copy_plan(duplicates[0])[0]))
        uses |= {node: shared[-1].make_use(node.columns) for node in duplicates}

    def visit(node: p.Plan) -> p.Plan:
        return uses.get(node) or map_inputs(node, visit)

    plan = visit(plan) if uses else plan
    for definition in shared:
        plan = definition.wrap_in_let(plan)
    return plan


def _find_repeated_aggregates(plan: p.Plan) -> list[list[p.Plan]]:
    by_signature: dict[Hashable, list[p.Plan]] = defaultdict(list)
    for node in p.walk_plan(plan):
        if isinstance(node, p.Aggregate):
            subtree = list(p.walk_plan(node))
            if not any(isinstance(descendant, p.Use) for descendant in subtree):
                sources = (
                    id(descendant.source)
                    for descendant in subtree
                    if isinstance(descendant, p.Scan)
                )
                by_signature[len(subtree), *sources].append(node)
    by_structure: dict[Hashable, list[p.Plan]] = defaultdict(list)
    for candidates in by_signature.values():
        for node in candidates if len(candidates) > 1 else ():
            by_structure[_make_structural_key(node, {})].append(node)
    return [
        duplicates
        for duplicates in by_structure.values()
        if len(duplicates) > 1 and is_deterministic(duplicates[0])
    ]


def _make_structural_key(value: Any, column_indices: dict[Column, int]) -> Hashable:
    """Return a key that is equal for plans that differ only in their column ids."""
    if isinstance(value, Column):
        return column_indices.setdefault(value, len(column_indices)), value.type
    if isinstance(value, p.Scan):
        return (
            id(value.source),
            value.positions,
            _make_structural_key(value.columns, column_indices),
        )
    if isinstance(value, dict):
        return _make_structural_key(tuple(value.items()), column_indices)
    if isinstance(value, tuple):
        return tuple([_make_structural_key(item, column_indices) for item in value])
    if is_traversable(value):
        return type(value), *[
            _make_structural_key(getattr(value, f.name), column_indices)
            for f in fields(value)
            if f.name != "span"
        ]
    hashable: Hashable = value
    return hashable
