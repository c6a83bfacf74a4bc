"""Actions for queries, their clauses, and pipes."""

import itertools
from dataclasses import replace

from mrql.common.errors import Error, Span
from mrql.grammar.actions.sources import Sampling, sampled_source
from mrql.grammar.actions.values import integer
from mrql.grammar.syntax import (
    Call,
    Column,
    CommonTableExpression,
    Distribution,
    Expression,
    GroupingSets,
    Item,
    OrderLimit,
    Pipe,
    PipeAggregate,
    PipeEdit,
    PipeOperator,
    PipeReduce,
    PipeSelect,
    PipeSetOperation,
    Query,
    Select,
    SetOperation,
    SetOperator,
    SortKey,
    Source,
    Star,
    Window,
    With,
)

MAX_CUBE_KEYS = 12

type Expressions = tuple[Expression, ...]
type Items = tuple[Item, ...]
type SortKeys = tuple[SortKey, ...]
type Windows = tuple[tuple[str, Window], ...]
type Limits = tuple[Expression | None, Expression | None]
type SetOperatorSpec = tuple[SetOperator, bool, bool]
type SelectClauses = tuple[
    Expression | None,
    Expressions | bool,
    Expression | None,
    Windows,
    Expression | None,
    Sampling | None,
]


def _make_star_items(span: Span) -> Items:
    return (Item(Star(span=span), span=span),)


def select_list(distinct: bool | Expressions, items: Items, *, span: Span) -> Select:
    if isinstance(distinct, tuple):
        return Select(items, distinct_on=distinct, span=span)
    return Select(items, distinct=distinct, span=span)


def select(
    projection: Select, source: Source | None, clauses: SelectClauses, *, span: Span
) -> Select:
    where, keys, having, windows, qualify, sampling = clauses
    if sampling:
        if source is None:
            raise Error("USING SAMPLE needs a FROM clause", span)
        source = sampled_source(source, sampling, span=span)
    return replace(
        projection,
        source=source,
        where=where,
        group_by=() if isinstance(keys, bool) else _normalize_group_keys(keys, span),
        group_by_all=keys is True,
        having=having,
        windows=windows,
        qualify=qualify,
        span=span,
    )


def from_first(
    source: Source, projection: Select | None, clauses: SelectClauses, *, span: Span
) -> Select:
    return select(
        projection or Select(_make_star_items(span), span=span), source, clauses, span=span
    )


def _normalize_group_keys(keys: Expressions, span: Span) -> Expressions:
    flattened = _flatten_keys(keys)
    return (GroupingSets(((),), span=span),) if keys and not flattened else flattened


def _to_grouping_set(key: Expression) -> Expressions:
    return key.arguments if isinstance(key, Call) and key.name == "row" else (key,)


def _flatten_keys(keys: Expressions) -> Expressions:
    return tuple(itertools.chain.from_iterable(map(_to_grouping_set, keys)))


def grouping_sets(keys: Expressions, *, span: Span) -> GroupingSets:
    nested = (
        key.sets if isinstance(key, GroupingSets) else (_to_grouping_set(key),) for key in keys
    )
    return GroupingSets(tuple(itertools.chain.from_iterable(nested)), span=span)


def rollup(keys: Expressions, *, span: Span) -> GroupingSets:
    return GroupingSets(tuple(_flatten_keys(keys[:n]) for n in range(len(keys), -1, -1)), span=span)


def cube(keys: Expressions, *, span: Span) -> GroupingSets:
    if len(keys) > MAX_CUBE_KEYS:
        raise Error(f"CUBE takes at most {MAX_CUBE_KEYS} keys", span)
    subsets = (s for n in range(len(keys), -1, -1) for s in itertools.combinations(keys, n))
    return GroupingSets(tuple(map(_flatten_keys, subsets)), span=span)


def set_operations(
    query: Query, steps: list[tuple[SetOperatorSpec, Query]], *, span: Span
) -> Query:
    for (operator, is_all, by_name), same_operator_steps in itertools.groupby(
        steps, lambda step: step[0]
    ):
        operands = [operand for _, operand in same_operator_steps]
        for group in [operands] if operator == "union" else [[operand] for operand in operands]:
            query = SetOperation(operator, (query, *group), is_all, by_name, span=span)
    return query


def with_clause(
    recursive: bool, tables: tuple[CommonTableExpression, ...], query: Query, *, span: Span
) -> With:
    return With(tables, query, recursive, span=span)


def common_table(
    name: str, columns: tuple[str, ...], materialized: None, query: Query, *, span: Span
) -> CommonTableExpression:
    return CommonTableExpression(name, columns, query, span=span)


def order_limit(ordering: OrderLimit, limits: Limits | None, *, span: Span) -> OrderLimit:
    limit, offset = limits or (None, None)
    return replace(ordering, limit=limit, offset=offset, span=span)


def limit_clause(limits: Limits, *, span: Span) -> OrderLimit:
    return order_limit(OrderLimit(span=span), limits, span=span)


def fetch(count: Expression | None, *, span: Span) -> Expression:
    return count or integer(1, span=span)


def order_by_clause(keys: SortKeys, *, span: Span) -> OrderLimit:
    return OrderLimit(order_by=keys, span=span)


def distribute_by_clause(
    distribution: Distribution, keys: SortKeys | None, *, span: Span
) -> OrderLimit:
    return OrderLimit(distribution=distribution, sort_by=keys or (), span=span)


def sort_by_clause(keys: SortKeys, *, span: Span) -> OrderLimit:
    return OrderLimit(sort_by=keys, span=span)


def cluster_by_clause(keys: SortKeys, partitions: Expression | None, *, span: Span) -> OrderLimit:
    distribution = hash_distribution(tuple(key.expression for key in keys), partitions, span=span)
    return distribute_by_clause(distribution, keys, span=span)


def hash_distribution(
    keys: Expressions, partitions: Expression | None, *, span: Span
) -> Distribution:
    sort_keys = tuple(SortKey(key, span=key.span) for key in keys)
    return Distribution(sort_keys, partitions=partitions, span=span)


def range_distribution(
    keys: SortKeys, partitions: Expression | None, *, span: Span
) -> Distribution:
    return Distribution(keys, by_range=True, partitions=partitions, span=span)


def pipe(query: Query, operators: list[PipeOperator], *, span: Span) -> Pipe:
    return Pipe(query, tuple(operators), span=span)


def pipe_select(projection: Select, windows: Windows, *, span: Span) -> PipeSelect:
    return PipeSelect(replace(projection, windows=windows), span=span)


def pipe_extend(items: Items, windows: Windows, *, span: Span) -> PipeSelect:
    extended = Select(_make_star_items(span) + items, windows=windows, span=span)
    return PipeSelect(extended, preserves_table_names=True, span=span)


def pipe_distinct(*, span: Span) -> PipeSelect:
    distinct = Select(_make_star_items(span), distinct=True, span=span)
    return PipeSelect(distinct, preserves_table_names=True, span=span)


def pipe_set(items: Items, *, span: Span) -> PipeEdit:
    return PipeEdit(Star(replace=items, span=span), span=span)


def pipe_drop(dropped: tuple[Column, ...], *, span: Span) -> PipeEdit:
    return PipeEdit(Star(exclude=dropped, span=span), span=span)


def pipe_rename(items: Items, *, span: Span) -> PipeEdit:
    return PipeEdit(Star(rename=items, span=span), span=span)


def pipe_aggregate(aggregates: Items | None, keys: Items | None, *, span: Span) -> PipeAggregate:
    if not aggregates and not keys:
        raise Error("AGGREGATE needs an aggregate or a GROUP BY", span)
    return PipeAggregate(aggregates or (), keys or (), span=span)


def pipe_set_operation(
    operator_spec: SetOperatorSpec, operands: tuple[Query, ...], *, span: Span
) -> PipeSetOperation:
    operator, is_all, by_name = operator_spec
    operation = SetOperation(operator, operands, is_all, by_name, span=span)
    return PipeSetOperation(operation, span=span)


def pipe_reduce(call: Call, keys: Items, sort_by: SortKeys | None, *, span: Span) -> PipeReduce:
    return PipeReduce(call, keys, sort_by or (), span=span)
