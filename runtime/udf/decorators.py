"""Decorators that declare Python UDFs. A decorated object remains callable from Python."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, cast, overload

type Kind = Literal["function", "mapper", "reducer", "aggregate"]

DECLARATION_ATTRIBUTE = "__mrql__"


class Options(TypedDict, total=False):
    name: str  # The SQL name. Defaults to the Python name.
    version: str  # Declares that results depend only on the arguments, so checkpoints reuse them.


class AggregateOptions(Options, total=False):
    returns: str  # A SQL type that overrides the return annotation.


class FunctionOptions(AggregateOptions, total=False):
    batch: bool
    volatile: bool  # Equal arguments may give different results.


class Declaration(NamedTuple):
    kind: Kind
    name: str | None = None
    version: str | None = None
    returns: str | None = None
    batch: bool = False
    volatile: bool = False


def _declare_udf[F: Callable[..., Any]](
    target: F | None, declaration: Declaration
) -> F | Callable[[F], F]:
    def attach_declaration(target: F) -> F:
        decorated: Any = target
        if not isinstance(target, type):
            # Wrap `target`: it may be declared twice, and a bound method rejects attributes.
            decorated = functools.update_wrapper(functools.partial(target), target, updated=())
        setattr(decorated, DECLARATION_ATTRIBUTE, declaration)
        return cast(F, decorated)

    return attach_declaration if target is None else attach_declaration(target)


@overload
def function[F: Callable[..., Any]](target: F, /, **options: Unpack[FunctionOptions]) -> F: ...
@overload
def function[F: Callable[..., Any]](**options: Unpack[FunctionOptions]) -> Callable[[F], F]: ...
def function[F: Callable[..., Any]](
    target: F | None = None, /, **options: Unpack[FunctionOptions]
) -> F | Callable[[F], F]:
    """A scalar function: called for each row or, with `batch`, with Arrow arrays of many rows."""
    return _declare_udf(target, Declaration("function", **options))


@overload
def mapper[F: Callable[..., Any]](target: F, /, **options: Unpack[Options]) -> F: ...
@overload
def mapper[F: Callable[..., Any]](**options: Unpack[Options]) -> Callable[[F], F]: ...
def mapper[F: Callable[..., Any]](
    target: F | None = None, /, **options: Unpack[Options]
) -> F | Callable[[F], F]:
    """A function that yields any number of rows for each row: `|> MAP f(x)`, or `FROM t, f(x)`."""
    return _declare_udf(target, Declaration("mapper", **options))


@overload
def reducer[F: Callable[..., Any]](target: F, /, **options: Unpack[Options]) -> F: ...
@overload
def reducer[F: Callable[..., Any]](**options: Unpack[Options]) -> Callable[[F], F]: ...
def reducer[F: Callable[..., Any]](
    target: F | None = None, /, **options: Unpack[Options]
) -> F | Callable[[F], F]:
    """Takes a key and an iterator over its values, and yields rows: `|> REDUCE f(x) BY k`."""
    return _declare_udf(target, Declaration("reducer", **options))


@overload
def aggregate[F: Callable[..., Any]](target: F, /, **options: Unpack[AggregateOptions]) -> F: ...
@overload
def aggregate[F: Callable[..., Any]](**options: Unpack[AggregateOptions]) -> Callable[[F], F]: ...
def aggregate[F: Callable[..., Any]](
    target: F | None = None, /, **options: Unpack[AggregateOptions]
) -> F | Callable[[F], F]:
    """A class with `add(*values)` and `finish()`. With `merge(other)` it is also a combiner."""
    return _declare_udf(target, Declaration("aggregate", **options))
