"""The registry of built-in scalar functions. One definition gives names, types, kernel and help:

    @scalar("repeat", [VARCHAR, BIGINT], returns=VARCHAR, scalar_args=[1])
    def repeat(call: Invocation, text: Array, count: Value) -> Array:
        '''`text` repeated `count` times.'''

Every module of `mrql.runtime.functions` is imported at the first lookup.
"""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from mrql.common.errors import Span, attach_span
from mrql.common.records import record
from mrql.planner.expressions import (
    Call,
    Cast,
    Expr,
)
from mrql.planner.types import Type
from mrql.runtime.expressions.signatures import ANY, Overloads, ReturnType, Signature

ALL_ARGS = range(1 << 31)  # Every argument index, for `scalar_args` or `constant_args`.


@record(slots=True)
class Function:
    """A registered kernel or macro. See `scalar` and `macro`."""

    name: str
    implementation: Callable[..., Any]
    help: str
    is_macro: bool = False
    strict: bool = True
    can_raise: bool | Callable[[tuple[Expr, ...]], bool] = False
    volatile: bool = False
    scalar_args: Collection[int] = ()
    constant_args: Collection[int] = ()
    accepts_dictionary: bool = False
    internal: bool = False


class ReferenceEntry(NamedTuple):
    """One entry of the function reference."""

    names: tuple[str, ...]
    topic: str
    signatures: tuple[Signature, ...]
    help: str


_overloads: dict[str, Overloads[Function]] = {}
_reference_entries: list[ReferenceEntry] = []


def scalar[F: Callable[..., Any]](
    names: str,
    *parameters: Sequence[Type],
    returns: ReturnType,
    rest: Type | None = None,
    help: str | None = None,
    **traits: Any,
) -> Callable[[F], F]:
    """Register `kernel(call: Invocation, *arguments) -> Array` for each list of `parameters`.

    `names` are separated by spaces; plans display the first. Arguments are passed as decoded
    arrays of `call.length` rows (at least one), and a lambda as a `LambdaFunction`. The result has
    the storage type; text may be dictionary-encoded. An `Error` raised without a span gets the
    call's span. `traits` are:

    strict              False if a NULL argument can produce a non-NULL result. A strict kernel
                        never receives a constant NULL, but must propagate the NULLs of its arrays.
    can_raise           The kernel raises for some values. May be a predicate on the arguments.
    volatile            Equal arguments may produce different results.
    scalar_args         The indices at which a constant is passed as a `pyarrow.Scalar`. If all
                        arguments are constant, the first is still passed as an array.
    constant_args       The indices that are always passed as one Python value (a `Literal.value`),
                        such as a pattern or a unit. If the argument is a column, the kernel is
                        called once per distinct value.
    accepts_dictionary  Dictionary-encoded text, and lists of it, are passed without decoding.
    internal            Only macros or the planner call the function; the reference omits it.
    """

    def register_kernel(kernel: F) -> F:
        function = Function(names.split()[0], kernel, help or get_help(kernel), **traits)
        _register_function(
            names, function, [Signature(tuple(p), returns, rest) for p in parameters]
        )
        return kernel

    return register_kernel


def macro[F: Callable[..., Any]](
    names: str,
    *parameters: Sequence[Type],
    returns: ReturnType = ANY,
    rest: Type | None = None,
    help: str | None = None,
) -> Callable[[F], F]:
    """Register `expand(*arguments: Expr) -> Expr`, which calls other functions via `make_call`."""
    return scalar(names, *parameters, returns=returns, rest=rest, help=help, is_macro=True)


def get_help(function: Callable[..., Any]) -> str:
    return " ".join((function.__doc__ or "").split())


def _register_function(names: str, function: Function, signatures: Sequence[Signature]) -> None:
    for name in names.split():
        overloads = _overloads.setdefault(name, Overloads(name))
        for signature in signatures:
            overloads.add(signature, function)
    if function.internal:
        return
    topic = getattr(function.implementation, "func", function.implementation).__module__.rpartition(
        "."
    )[2]
    _reference_entries.append(
        ReferenceEntry(tuple(names.split()), topic, tuple(signatures), function.help)
    )


@cache
def _load_registry() -> dict[str, Overloads[Function]]:
    package = importlib.import_module("mrql.runtime.functions")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _overloads


def resolve_function(name: str, arguments: Sequence[Expr], span: Span | None = None) -> Expr | None:
    """Bind a call of the function or operator `name`. Return None if `name` is not registered."""
    if (overloads := _load_registry().get(name)) is None:
        return None
    function, cast_arguments, result_type = overloads.resolve(arguments, span)
    if not function.is_macro:
        can_raise = function.can_raise
        can_raise = can_raise if isinstance(can_raise, bool) else can_raise(cast_arguments)
        traits = (function.strict, can_raise, function.volatile)
        return Call(cast_arguments, function.name, result_type, *traits, span=span)
    with attach_span(span):
        expansion: Expr = function.implementation(*cast_arguments)
    return _attach_span(expansion, cast_arguments, span)


def _attach_span(expr: Expr, arguments: Sequence[Expr], span: Span | None) -> Expr:
    """Set `span` on the calls and casts of a macro expansion, except within `arguments`."""
    if not expr.operands or any(expr is argument for argument in arguments):
        return expr
    expr = expr.with_operands(
        tuple(_attach_span(operand, arguments, span) for operand in expr.operands)
    )
    return replace(expr, span=span) if isinstance(expr, Call | Cast) else expr


def make_call(name: str, *arguments: Expr) -> Expr:
    """Bind a call of the function `name`, which must be registered."""
    expr = resolve_function(name, arguments)
    assert expr is not None, name
    return expr


def get_function(call: Call) -> Function:
    return _load_registry()[call.name].find_payload(call.arguments)


def get_names() -> Iterable[str]:
    return _load_registry().keys()


def get_reference_entries() -> Sequence[ReferenceEntry]:
    _load_registry()
    return _reference_entries
