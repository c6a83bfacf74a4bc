"""Column pruning: removes each column as soon as no ancestor requires it."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import replace

from mrql.planner import plan as p
from mrql.planner.expressions import Column
from mrql.planner.rules.projections import merge_projections
from mrql.planner.rules.properties import ONE_ROW, has_at_most_one_match
from mrql.planner.traversal import get_referenced_columns, map_inputs


def prune_columns(plan: p.Plan) -> p.Plan:
    return _ColumnPruner().prune_preserving_output(plan)


class _ColumnPruner:
    def __init__(self) -> None:
        self._used_columns: dict[p.Relation, set[Column]] = defaultdict(set)

    def prune_preserving_output(self, plan: p.Plan) -> p.Plan:
        """Prune below `plan` but keep its output columns in order, for a positional consumer."""
        return merge_projections(
            p.select_columns(self._prune_node(plan, set(plan.columns)), plan.columns)
        )

    def _prune_and_project(self, plan: p.Plan, required: Set[Column]) -> p.Plan:
        plan = self._prune_node(plan, required)
        return p.select_columns(
            plan, tuple([column for column in plan.columns if column in required])
        )

    def _prune_node(self, plan: p.Plan, required: Set[Column]) -> p.Plan:
        """Prune the columns that are not in `required`, except those that `plan` cannot drop."""
        match plan:
            case p.Loop() | p.Write():
                return map_inputs(plan, self.prune_preserving_output)
            case p.Let():
                body = self._prune_and_project(plan.body, required)
                definition = self._prune_and_project(
                    plan.definition, self._used_columns[plan.relation]
                )
                return p.Let(plan.relation, definition, body)
            case p.Use():
                items = _filter_items(plan.items, required)
                self._used_columns[plan.relation].update(items.values())
                return p.Use(plan.relation, items)
            case p.Project():
                plan = p.Project(plan.source, _filter_items(plan.items, required))
                source = self._prune_node(plan.source, get_referenced_columns(plan))
                return merge_projections(p.Project(source, plan.items))
            case p.Join() if _is_redundant_join(plan, required):
                return self._prune_node(plan.left, required)
            case p.Window() if required.isdisjoint(plan.calls):
                return self._prune_node(plan.source, required)
            case p.Aggregate(keys=()) if required.isdisjoint(plan.calls):
                return ONE_ROW
        plan = _remove_unused_outputs(plan, required)
        input_columns = get_referenced_columns(plan)
        if not isinstance(plan, p.Aggregate | p.GroupingSets | p.ReduceRows | p.UnionAll):
            input_columns |= required
        return map_inputs(plan, lambda source: self._prune_and_project(source, input_columns))


def _filter_items[Item](items: Mapping[Column, Item], required: Set[Column]) -> dict[Column, Item]:
    return {column: item for column, item in items.items() if column in required}


def _is_redundant_join(join: p.Join, required: Set[Column]) -> bool:
    if join.kind == "left":
        return required.isdisjoint(join.right.columns) and has_at_most_one_match(join)
    return join.kind == "mark" and join.mark not in required


def _remove_unused_outputs(plan: p.Plan, required: Set[Column]) -> p.Plan:
    def select_required[Item](items: tuple[Item, ...]) -> tuple[Item, ...]:
        return tuple([item for item, c in zip(items, plan.columns, strict=True) if c in required])

    match plan:
        case p.Scan():
            return replace(
                plan,
                columns=select_required(plan.columns),
                positions=select_required(plan.positions),
            )
        case p.Values():
            return p.Values(select_required(plan.columns), tuple(map(select_required, plan.rows)))
        case p.UnionAll():
            return p.UnionAll(
                plan.inputs,
                tuple(map(select_required, plan.mappings)),
                select_required(plan.columns),
            )
        case p.Aggregate() | p.GroupingSets():
            return replace(plan, calls=_filter_items(plan.calls, required))
        case p.Window():
            return replace(plan, calls=_filter_items(plan.calls, required))
        case p.Unnest() if plan.ordinality not in required:
            return replace(plan, ordinality=None)
    return plan
