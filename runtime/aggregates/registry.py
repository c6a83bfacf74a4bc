"""The registry of built-in aggregate and window functions: their names, types and help texts."""

import importlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any

from mrql.common.errors import Span, attach_span
from mrql.common.records import record
from mrql.planner.expressions import Expr, Literal
from mrql.planner.plan import AggregateCall
from mrql.planner.types import Type
from mrql.runtime.expressions.constants import evaluate_constant_argument
from mrql.runtime.expressions.registry import ALL_ARGS, ReferenceEntry, get_help
from mrql.runtime.expressions.signatures import Overloads, ReturnType, Signature

_MODULES = (
    "aggregates.sums",
    "aggregates.min_max",
    "aggregates.counting",
    "aggregates.statistics",
    "aggregates.quantiles",
    "aggregates.lists",
    "windows.functions",
)


@record(slots=True)
class Definition:
    """See `aggregate`."""

    name: str
    run: Callable[..., Any]
    value_count: int | None = None
    skip_nulls: Collection[int] = ALL_ARGS
    ordered: bool = False
    idempotent: bool = False
    has_compact_state: bool = True


_aggregates: dict[str, Overloads[Definition]] = {}
_windows: dict[str, Overloads[Definition]] = {}
_descriptions: list[ReferenceEntry] = []


def aggregate[F: Callable[..., Any]](
    names: str,
    *parameters: Sequence[Type],
    returns: ReturnType,
    help: str | None = None,
    **traits: Any,
) -> Callable[[F], F]:
    """Register `build(setup: AggregateSetup) -> AggregateFunction` for each of `parameters`.

    `traits` may contain:

    value_count        How many arguments vary by row (default: all). The rest must be constants.
    skip_nulls         The argument indices at which a NULL excludes the row (default: all).
    ordered            The result depends on the order of the rows, so ORDER BY matters.
    idempotent         Duplicate rows do not affect the result, so DISTINCT does not matter.
    has_compact_state  False if the state is as large as the rows.
    """
    return _make_decorator(_aggregates, "aggregates", names, parameters, returns, help, traits)


def window_function[F: Callable[..., Any]](
    names: str, *parameters: Sequence[Type], returns: ReturnType
) -> Callable[[F], F]:
    """Register `compute(candidates, positions) -> Array`, a function that needs OVER."""
    return _make_decorator(_windows, "windows", names, parameters, returns, None, {})


def _make_decorator[F: Callable[..., Any]](
    table: dict[str, Overloads[Definition]],
    topic: str,
    names: str,
    parameters: Iterable[Sequence[Type]],
    returns: ReturnType,
    help: str | None,
    traits: dict[str, Any],
) -> Callable[[F], F]:
    aliases = tuple(names.split())
    signatures = tuple(Signature(tuple(data_types), returns) for data_types in parameters)

    def register_function(run: F) -> F:
        definition = Definition(aliases[0], run, **traits)
        for name in aliases:
            for signature in signatures:
                table.setdefault(name, Overloads(name)).add(signature, definition)
        _descriptions.append(ReferenceEntry(aliases, topic, signatures, help or get_help(run)))
        return run

    return register_function


@cache
def _load_modules() -> None:
    for module in _MODULES:
        importlib.import_module(f"mrql.runtime.{module}")


def resolve_aggregate(
    name: str, arguments: Sequence[Expr], span: Span | None = None
) -> AggregateCall | None:
    """Resolve a call of the aggregate `name`; return None if there is no such aggregate."""
    return _resolve_call(_aggregates, name, arguments, span)


def resolve_window(
    name: str, arguments: Sequence[Expr], span: Span | None = None
) -> AggregateCall | None:
    """Resolve a call of the window function `name`; return None if there is no such function."""
    return _resolve_call(_windows, name, arguments, span)


def _resolve_call(
    table: dict[str, Overloads[Definition]], name: str, arguments: Sequence[Expr], span: Span | None
) -> AggregateCall | None:
    _load_modules()
    if name not in table:
        return None
    definition, converted, result_type = table[name].resolve(arguments, span)
    values = converted[: definition.value_count]
    with attach_span(span):
        constants = [
            Literal(
                evaluate_constant_argument(argument, f"argument {position} of {name}"),
                argument.type,
            )
            for position, argument in enumerate(converted[len(values) :], len(values) + 1)
        ]
    return AggregateCall(
        definition.name,
        (*values, *constants),
        result_type,
        span=span,
        has_compact_state=definition.has_compact_state,
    )


def get_aggregate_definition(call: AggregateCall) -> Definition:
    _load_modules()
    return _aggregates[call.name].find_payload(call.arguments)


def get_window_definition(call: AggregateCall) -> Definition | None:
    """Return None if `call` is an aggregate rather than a window function."""
    _load_modules()
    if call.udf is not None or call.name not in _windows:
        return None
    return _windows[call.name].find_payload(call.arguments)


def is_aggregate(name: str) -> bool:
    _load_modules()
    return name in _aggregates


def get_names() -> Iterable[str]:
    _load_modules()
    return [*_aggregates, *_windows]


def get_descriptions() -> Sequence[ReferenceEntry]:
    _load_modules()
    return _descriptions
