"""FROM: tables, views, files, subqueries and joins."""

from collections.abc import Sequence
from dataclasses import replace

from mrql.common.errors import Error, Span, suggest_name
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding import pivots, table_functions
from mrql.planner.binding.asof import bind_asof_join
from mrql.planner.binding.context import Context
from mrql.planner.binding.environment import Environment, View
from mrql.planner.binding.expressions import ExpressionBinder, bind_constant
from mrql.planner.binding.projection_builder import make_single_row
from mrql.planner.binding.sampling import bind_sample
from mrql.planner.binding.scope import Scope, ScopedPlan, ScopeEntry, make_scoped_plan
from mrql.planner.expressions import TRUE, Coalesce, Column, Expr, make_conjunction
from mrql.planner.plan import Filter, Join, Plan, add_columns


def bind_source(node: syntax.Source | None, context: Context) -> ScopedPlan:
    match node:
        case None:
            return ScopedPlan(make_single_row(), Scope())
        case syntax.Table():
            return _bind_table(node, context)
        case syntax.File(path=path):
            value = bind_constant(path, context, "a path", types.VARCHAR)
            plan = table_functions.make_scan(
                context.catalog.open_source(None, [value], {}, node.span)
            )
            return make_scoped_plan(
                plan, value.value.rstrip("/").rpartition("/")[2].partition(".")[0]
            )
        case syntax.DerivedTable(query=query):
            return make_scoped_plan(context.bind(query), "unnamed_subquery")
        case syntax.TableFunction() | syntax.AliasedSource(source=syntax.TableFunction()):
            return table_functions.bind_table_function(node, context).source
        case syntax.AliasedSource(source=source, name=name, columns=columns):
            return bind_source(source, context).with_alias(name, columns, node.span)
        case syntax.Join():
            return _bind_join_chain(node, context)
        case syntax.SampledSource(source=source):
            return bind_sample(bind_source(source, context), node, context)
        case syntax.Pivot(source=source):
            return make_scoped_plan(pivots.bind_pivot(bind_source(source, context), node, context))
        case syntax.Unpivot(source=source):
            return make_scoped_plan(
                pivots.bind_unpivot(bind_source(source, context), node, context)
            )
    raise AssertionError(node)


def _bind_table(node: syntax.Table, context: Context) -> ScopedPlan:
    key, environment = node.name.lower(), context.environment
    if key in context.tables:
        return make_scoped_plan(context.tables[key](), key)
    if key in environment.views:
        return bind_view(environment.views[key], context, node.span)
    if (source := context.catalog.get_table(node.name)) is not None:
        return make_scoped_plan(table_functions.make_scan(source), key)
    if "." in node.name or "/" in node.name:
        path = syntax.Literal("string", node.name, span=node.span)
        return bind_source(syntax.File(path, span=node.span), context)
    raise make_unknown_table_error(node, environment, *context.tables)


def make_unknown_table_error(
    node: syntax.Table, environment: Environment, *cte_names: str
) -> Error:
    candidates = [*environment.catalog.list_table_names(), *environment.views, *cte_names]
    return Error(f'unknown table "{node.name}"', node.span, suggest_name(node.name, candidates))


def bind_view(view: View, context: Context, span: Span) -> ScopedPlan:
    key = view.name.lower()
    if key in context.enclosing_views:
        raise Error(f'view "{view.name}" is defined in terms of itself', span)
    context.state.count_expansion(span)
    parameters = {**view.parameters, **context.environment.parameters}
    environment = replace(context.environment, parameters=parameters)
    plan = Context(
        environment, context.state, enclosing_views=context.enclosing_views | {key}
    ).bind(view.query)
    return make_scoped_plan(plan).with_alias(view.name, view.columns, span)


def _bind_join_chain(node: syntax.Join, context: Context) -> ScopedPlan:
    chain = [node]
    while isinstance(chain[-1].left, syntax.Join):
        chain.append(chain[-1].left)
    joined = bind_source(chain[-1].left, context)
    for step in reversed(chain):
        joined = bind_join(joined, step, context)
    return joined


def bind_join(left: ScopedPlan, node: syntax.Join, context: Context) -> ScopedPlan:
    """`left` joined with the right side of `node`, which may use its columns."""
    left_binder = ExpressionBinder(context, left.scope, "FROM")
    inner, expand = context.with_outer(left_binder), None
    match node.right:
        case syntax.TableFunction() | syntax.AliasedSource(source=syntax.TableFunction()):
            right, expand = table_functions.bind_table_function(node.right, inner)
        case _:
            right = bind_source(node.right, inner)
    is_lateral = bool(left_binder.references)
    if is_lateral and node.kind in ("right", "full"):
        raise Error(f"the right side of a {node.kind.upper()} JOIN cannot use the left", node.span)
    if is_lateral and node.asof:
        raise Error("the right side of an ASOF JOIN cannot use the left", node.span)
    scope, condition, merged = _bind_join_condition(left.scope, right.scope, node, context)
    if node.asof:
        return bind_asof_join(left.plan, right.plan, scope, condition, node, context)
    plan: Plan
    if is_lateral and expand is not None and node.kind == "inner":
        plan = expand(left.plan, False)
        plan = plan if condition == TRUE else Filter(plan, condition)
    elif is_lateral and expand is not None and node.kind == "left" and condition == TRUE:
        plan = expand(left.plan, True)
    else:
        plan = Join(
            node.kind, left.plan, right.plan, (), condition, lateral=is_lateral, span=node.span
        )
    return ScopedPlan(
        add_columns(plan, merged), left.scope if node.kind in ("semi", "anti") else scope
    )


def _bind_join_condition(
    left: Scope, right: Scope, node: syntax.Join, context: Context
) -> tuple[Scope, Expr, dict[Column, Expr]]:
    """Return the join's scope, its condition, and the columns that USING coalesces."""
    combined = Scope(left.entries + right.entries)
    if node.on is not None:
        return (
            combined,
            make_conjunction(ExpressionBinder(context, combined, "ON").bind_conditions(node.on)),
            {},
        )
    pairs = [
        (_resolve_using_column(left, c, "left"), _resolve_using_column(right, c, "right"))
        for c in _get_using_columns(left, right, node)
    ]
    if not pairs:
        return combined, TRUE, {}
    condition = make_conjunction(
        coercion.make_comparison("=", a.column, b.column, node.span) for a, b in pairs
    )
    computed: dict[Column, Expr] = {}
    merged: dict[ScopeEntry, ScopeEntry] = {}
    for first, second in pairs:
        column = second.column if node.kind == "right" else first.column
        if node.kind == "full":
            data_type = coercion.resolve_comparison_type((first.column, second.column), True)
            column = Column(first.name, data_type)
            sides = (coercion.cast(side.column, data_type, node.span) for side in (first, second))
            computed[column] = Coalesce(tuple(sides))
        merged[first] = ScopeEntry(None, first.name, column)
    matched = {entry for pair in pairs for entry in pair}
    entries: list[ScopeEntry] = []
    for entry in combined.entries:
        if entry in merged:
            entries.append(merged[entry])
        entries.append(entry._replace(merged=True) if entry in matched else entry)
    return Scope(tuple(entries)), condition, computed


def _get_using_columns(left: Scope, right: Scope, node: syntax.Join) -> Sequence[syntax.Column]:
    if not node.natural:
        return node.using
    right_names = {entry.name.lower() for entry in right.get_visible()}
    common_names = [entry.name for entry in left.get_visible() if entry.name.lower() in right_names]
    if not common_names:
        raise Error("the sides of this NATURAL JOIN have no column in common", node.span)
    return [syntax.Column((entry,), span=node.span) for entry in common_names]


def _resolve_using_column(scope: Scope, column: syntax.Column, side: str) -> ScopeEntry:
    name = column.parts[-1]
    if (match := scope.find_entry(None, name, column.span)) is None:
        hint = suggest_name(name, (entry.name for entry in scope.entries))
        raise Error(f'the {side} side of the join has no column "{name}"', column.span, hint)
    return match
