"""Evaluates a correlated plan once for all values of its outer columns.

This is the unnesting algorithm of Neumann and Kemper. The domain, the set of distinct values of the
outer columns, is pushed down to the nodes that reference them. Every node above those is rewritten
to process each domain value separately.
"""

from collections.abc import Callable
from dataclasses import replace

from mrql.common.errors import Error
from mrql.planner import plan as p
from mrql.planner.catalog import Catalog
from mrql.planner.expressions import (
    TRUE,
    Case,
    Coalesce,
    Column,
    Compare,
    Expr,
    IsNull,
    Literal,
    Not,
    split_conjuncts,
)
from mrql.planner.rules.calls import make_aggregate_call
from mrql.planner.rules.join_keys import move_keys_to_condition
from mrql.planner.rules.properties import ONE_ROW, make_null_items
from mrql.planner.rules.sharing import SharedSubplan
from mrql.planner.traversal import (
    copy_plan,
    find_free_columns,
    get_referenced_columns,
    rename_columns,
)
from mrql.planner.types import BIGINT, BOOLEAN, INTEGER

# Maps each outer column to the column of the rewritten plan that contains its value.
type ColumnMapping = dict[Column, Column]

_NULL_ON_EMPTY_INPUT = frozenset(
    {"sum", "avg", "min", "max", "list", "string_agg", "first", "last"}
)


class Domain:
    """The distinct values, in `left`, of the free columns of `right`."""

    def __init__(self, left: p.Plan, right: p.Plan, catalog: Catalog) -> None:
        free = find_free_columns(right)
        self._left = left
        self._outer_columns = tuple(column for column in left.columns if column in free)
        self._catalog = catalog
        self._shared_left: SharedSubplan | None = None  # Set when the domain must be materialised.
        self._relations: dict[p.Relation, ColumnMapping] = {}

    def run_pushdown[Result](self, step: Callable[[], Result]) -> Result:
        """Run `step`, which calls `push_into` or `group_by_domain`, once or twice.

        If it materialises the domain, the final join becomes null-safe, so `step` runs again to
        make the substituted equalities reject NULLs explicitly.
        """
        result = step()
        return result if self._shared_left is None else step()

    def get_left_plan(self) -> p.Plan:
        """Call this, `make_join_keys` and `wrap_in_let` only after `run_pushdown`."""
        return (
            self._left
            if self._shared_left is None
            else self._shared_left.make_use(self._left.columns)
        )

    def make_join_keys(self, inner: ColumnMapping) -> tuple[p.JoinKey, ...]:
        return tuple(
            p.JoinKey(c, inner[c], self._shared_left is not None) for c in self._outer_columns
        )

    def wrap_in_let(self, body: p.Plan) -> p.Plan:
        return body if self._shared_left is None else self._shared_left.wrap_in_let(body)

    def push_into(self, plan: p.Plan) -> tuple[p.Plan, ColumnMapping]:
        """Rewrite `plan` to return its rows for every domain value, and possibly for others."""
        if not self._is_correlated(plan):
            domain_plan, inner = self._make_domain_plan()
            return p.Join("inner", plan, domain_plan), inner
        match plan:
            case p.Filter() if (replaced := self._substitute_equalities(plan)) is not None:
                return replaced
            case p.Values():
                return self.push_into(rewrite_values_as_union(plan))
            case p.GroupingSets():
                return self.push_into(_rewrite_grouping_sets_as_union(plan))
            case p.Limit():
                return self._push_into_limit(plan, plan.source)
            case p.Aggregate():
                return self._push_into_aggregate(plan)
            case p.Join():
                return self._push_into_join(plan)
            case p.UnionAll():
                return self._push_into_union(plan)
            case p.Let():
                return self._push_into_let(plan)
            case p.Use():
                inner = self._make_inner_columns()
                added = {inner[c]: self._relations[plan.relation][c] for c in self._outer_columns}
                return p.Use(plan.relation, plan.items | added), inner
            case p.Recursion():
                return self._push_into_recursion(plan)
            case p.Iteration():
                raise Error("ITERATE cannot use the columns of an enclosing query", plan.span)
            case p.ReduceRows():
                raise Error("REDUCE cannot use the columns of an enclosing query", plan.call.span)
        return self._push_into_unary(plan)

    def group_by_domain(self, node: p.Aggregate) -> tuple[p.Aggregate, ColumnMapping]:
        """Rewrite `node` to aggregate separately for each domain value that has input rows."""
        source, inner = self.push_into(node.source)
        node = rename_columns(node, inner)
        return p.Aggregate(source, (*node.keys, *inner.values()), node.calls), inner

    def _is_correlated(self, plan: p.Plan) -> bool:
        return any(
            not get_referenced_columns(node).isdisjoint(self._outer_columns)
            or (isinstance(node, p.Use) and node.relation in self._relations)
            for node in p.walk_plan(plan)
        )

    def _make_inner_columns(self) -> ColumnMapping:
        return {column: column.with_new_id() for column in self._outer_columns}

    def _make_domain_plan(self) -> tuple[p.Plan, ColumnMapping]:
        if self._shared_left is None:
            self._shared_left = SharedSubplan(copy_plan(self._left)[0])
        use = self._shared_left.make_use()
        use_columns = dict(zip(self._left.columns, use.columns, strict=True))
        inner = {column: use_columns[column] for column in self._outer_columns}
        return p.Aggregate(use, tuple(inner.values()), {}), inner

    def _substitute_equalities(self, node: p.Filter) -> tuple[p.Plan, ColumnMapping] | None:
        """If `node` equates every outer column with an inner one, use those as the domain."""
        if self._is_correlated(node.source):
            return None
        available = set(node.source.columns)
        equivalents: dict[Expr, Expr] = {}
        residual: list[Expr] = []
        for conjunct in split_conjuncts(node.predicate):
            match conjunct:
                case Compare("=", a, b) if (
                    a in self._outer_columns and a not in equivalents and b in available
                ):
                    equivalents[a] = b
                case Compare("=", b, a) if (
                    a in self._outer_columns and a not in equivalents and b in available
                ):
                    equivalents[a] = b
                case _:
                    residual.append(conjunct)
        if len(equivalents) < len(self._outer_columns):
            return None
        inner = self._make_inner_columns()
        source = p.add_columns(
            node.source, {inner[column]: equivalents[column] for column in self._outer_columns}
        )
        not_null_checks = [
            Not(IsNull(column)) for column in self._outer_columns if self._shared_left is not None
        ]
        return rename_columns(p.add_filter(source, not_null_checks + residual), inner), inner

    def _push_into_unary(self, node: p.Plan) -> tuple[p.Plan, ColumnMapping]:
        source, inner = self.push_into(node.inputs[0])
        node = rename_columns(node, inner).with_inputs((source,))
        if isinstance(node, p.Project):
            node = p.Project(source, node.items | {column: column for column in inner.values()})
        elif isinstance(node, p.Window | p.TopPerKey):
            node = replace(node, keys=(*node.keys, *inner.values()))
        return node, inner

    def _push_into_aggregate(self, node: p.Aggregate) -> tuple[p.Plan, ColumnMapping]:
        grouped, inner = self.group_by_domain(node)
        if node.keys:
            return grouped, inner
        domain_plan, domain_columns = self._make_domain_plan()
        return join_group_results(
            domain_plan, grouped, _make_null_safe_keys(domain_columns, inner)
        ), domain_columns

    def _push_into_limit(self, limit: p.Limit, source: p.Plan) -> tuple[p.Plan, ColumnMapping]:
        if isinstance(source, p.Project):
            return self.push_into(replace(source, source=replace(limit, source=source.source)))
        input_plan, inner = self.push_into(source)
        order: tuple[p.SortKey, ...] = ()
        if isinstance(input_plan, p.Sort):
            order, input_plan = input_plan.order, input_plan.source
        row_number, call = make_aggregate_call(self._catalog, "row_number")
        bounds = [Compare(">", row_number, Literal(limit.offset, BIGINT))] * bool(limit.offset)
        if limit.count is not None:
            last_row = min(limit.offset + limit.count, 2**63 - 1)
            bounds.append(Compare("<=", row_number, Literal(last_row, BIGINT)))
        numbered = p.Window(
            input_plan, tuple(inner.values()), order, {row_number: p.WindowCall(call)}
        )
        limited = p.add_filter(numbered, bounds)
        return p.Sort(limited, order) if order and limit.count != 1 else limited, inner

    def _push_into_join(self, join: p.Join) -> tuple[p.Plan, ColumnMapping]:
        push_left, push_right = map(self._is_correlated, join.inputs)
        if join.kind == "inner" and not (push_left or push_right or join.keys):
            return self.push_into(p.Filter(replace(join, condition=TRUE), join.condition))
        push_right = push_right or join.kind in ("right", "full")
        push_left = push_left or not (push_right and join.kind in ("inner", "right"))
        left, left_inner = self.push_into(join.left) if push_left else (join.left, {})
        right, right_inner = self.push_into(join.right) if push_right else (join.right, {})
        inner = right_inner if join.kind == "right" else left_inner or right_inner
        # A key may reference only its own side, so move the keys back into the condition.
        joined = rename_columns(move_keys_to_condition(join), inner)
        joined = replace(
            joined, left=left, right=right, keys=_make_null_safe_keys(left_inner, right_inner)
        )
        if join.kind != "full":
            return joined, inner
        coalesced = self._make_inner_columns()
        merged: dict[Column, Expr] = {
            coalesced[c]: Coalesce((left_inner[c], right_inner[c])) for c in coalesced
        }
        return p.add_columns(joined, merged), coalesced

    def _push_into_union(self, union: p.UnionAll) -> tuple[p.Plan, ColumnMapping]:
        inputs, inner_mappings = zip(*map(self.push_into, union.inputs), strict=True)
        mappings = tuple(
            tuple(inner.get(column, column) for column in (*mapping, *self._outer_columns))
            for mapping, inner in zip(union.mappings, inner_mappings, strict=True)
        )
        inner = self._make_inner_columns()
        return p.UnionAll(inputs, mappings, (*union.columns, *inner.values())), inner

    def _push_into_let(self, let: p.Let) -> tuple[p.Plan, ColumnMapping]:
        definition = let.definition
        if self._is_correlated(definition):
            definition, self._relations[let.relation] = self.push_into(definition)
        body, inner = self.push_into(let.body)
        return p.Let(let.relation, definition, body), inner

    def _push_into_recursion(self, loop: p.Recursion) -> tuple[p.Plan, ColumnMapping]:
        inner = self._relations[loop.relation] = self._make_inner_columns()

        def push_positionally(plan: p.Plan) -> p.Plan:
            pushed, pushed_inner = self.push_into(plan)
            return p.select_columns(pushed, (*plan.columns, *pushed_inner.values()))

        start, step = push_positionally(loop.start), push_positionally(loop.step)
        return replace(
            loop, columns=(*loop.columns, *inner.values()), start=start, step=step
        ), inner


def _make_null_safe_keys(left: ColumnMapping, right: ColumnMapping) -> tuple[p.JoinKey, ...]:
    return tuple(p.JoinKey(left[c], right[c], is_null_safe=True) for c in left if c in right)


def join_group_results(left: p.Plan, grouped: p.Aggregate, keys: tuple[p.JoinKey, ...]) -> p.Plan:
    """Join `left` with `grouped`. A row without a group gets the results for empty input."""
    calls: dict[Column, p.AggregateCall] = {}
    empty_input_calls: dict[Column, p.AggregateCall] = {}
    results: dict[Column, Expr] = {}
    has_group = Column("found", BOOLEAN)
    for column, call in grouped.calls.items():
        if call.udf is None and call.name in _NULL_ON_EMPTY_INPUT:
            calls[column] = call
            continue
        calls[result := column.with_new_id()] = call
        if call.udf is None and call.name == "count":
            results[column] = Coalesce((result, Literal(0, column.type)))
        else:
            empty_input_calls[default := column.with_new_id()] = call
            results[column] = Case((has_group, result, default))
    groups: p.Plan = replace(grouped, calls=calls)
    if empty_input_calls:
        groups = p.add_columns(groups, {has_group: TRUE})
        inputs = {column: column.with_new_id() for column in grouped.source.columns}
        defaults = p.Aggregate(p.Values(tuple(inputs.values()), ()), (), empty_input_calls)
        left = p.Join("inner", left, rename_columns(defaults, inputs))
    return p.add_columns(p.Join("left", left, groups, keys), results)


def rewrite_values_as_union(values: p.Values) -> p.Plan:
    if len(values.rows) == 1:
        return p.Project(ONE_ROW, dict(zip(values.columns, values.rows[0], strict=True)))
    rows = tuple(
        p.Project(
            ONE_ROW, {c.with_new_id(): value for c, value in zip(values.columns, row, strict=True)}
        )
        for row in values.rows
    )
    return p.make_union_all(rows, values.columns)


def _rewrite_grouping_sets_as_union(node: p.GroupingSets) -> p.Plan:
    branches = []
    for index, keys in enumerate(node.sets):
        grouped = p.Aggregate(node.source, tuple({node.keys[k]: None for k in keys}), node.calls)
        items = make_null_items(node.keys) | {key: node.keys[key] for key in keys}
        items |= {node.set_index: Literal(index, INTEGER)} | {c: c for c in node.calls}
        branches.append(copy_plan(p.Project(grouped, items))[0])
    return p.make_union_all(branches, node.columns)
