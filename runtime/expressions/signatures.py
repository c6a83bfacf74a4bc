"""Overload resolution as in DuckDB: select the signature whose implicit casts cost the least."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from operator import eq
from typing import NamedTuple

from mrql.common.errors import Error, Span, attach_span
from mrql.common.records import record
from mrql.planner import coercion, types
from mrql.planner.expressions import Expr, Lambda, Literal
from mrql.planner.types import INTEGER_RANGES, Type

_MAX_LISTED_OVERLOADS = 6  # With more overloads, an error hint lists only the closest matches.

# Type patterns are valid as parameter types, including inside list_of and map_of.
ANY = Type("ANY")  # Any type, without a cast.
ANY_DECIMAL = Type("DECIMAL")  # A DECIMAL of any precision; an integer is cast to one.
ANY_STRUCT = Type("STRUCT")
LAMBDA = Type("LAMBDA")
T, K, V = Type("T"), Type("K"), Type("V")  # Type variables: all uses are cast to a common type.

INTEGERS = tuple(map(Type, INTEGER_RANGES))
FLOATS = (types.FLOAT, types.DOUBLE)
NUMBERS = (*INTEGERS, *FLOATS, ANY_DECIMAL)

_TYPE_VARIABLES = (T, K, V)
_GENERIC_COST = 200
_TARGET_COSTS = {
    "BIGINT": 101,
    "INTEGER": 102,
    "HUGEINT": 103,
    "DOUBLE": 104,
    "DECIMAL": 105,
    "TIMESTAMP": 120,
    "TIMESTAMPTZ": 123,
    "VARCHAR": 149,
    "JSON": 150,
    "BLOB": 151,
    "LIST": 160,
    "MAP": 161,
    "STRUCT": 162,
}


class ResolvedTypes(NamedTuple):
    """The result of a `returns` function that also determines the parameter types."""

    parameters: Sequence[Type]
    result: Type


type ReturnType = Type | Callable[[tuple[Expr, ...]], Type | ResolvedTypes]


def make_unary_signatures(data_types: Sequence[Type]) -> list[list[Type]]:
    """Return a one-parameter list for each of `data_types`."""
    return [[data_type] for data_type in data_types]


def make_binary_signatures(data_types: Sequence[Type]) -> list[list[Type]]:
    return [[data_type, data_type] for data_type in data_types]


def get_first_type(arguments: tuple[Expr, ...]) -> Type:
    return arguments[0].type


@record(slots=True)
class Signature:
    """`rest` is the variadic type. A `returns` function receives all arguments after casting."""

    parameters: tuple[Type, ...]
    returns: ReturnType
    rest: Type | None = None

    def expand_patterns(self, argument_count: int) -> tuple[Type, ...] | None:
        extra_count = argument_count - len(self.parameters)
        if extra_count > 0 and self.rest is not None:
            return self.parameters + (self.rest,) * extra_count
        return None if extra_count else self.parameters

    def format_signature(self, name: str) -> str:
        formatted = [format_pattern(pattern) for pattern in self.parameters]
        if self.rest is not None:
            formatted.append(f"{format_pattern(self.rest)}...")
        return format_call(name, formatted)


def format_call(name: str, arguments: Sequence[str]) -> str:
    if name[0].isalpha() or len(arguments) != 2:
        return f"{name}({', '.join(arguments)})"
    return f" {name} ".join(arguments)


def format_pattern(pattern: Type) -> str:
    return str(pattern).replace("DECIMAL(0,0)", "DECIMAL").replace("STRUCT()", "STRUCT")


class ResolvedOverload[Payload](NamedTuple):
    payload: Payload
    arguments: tuple[Expr, ...]
    type: Type


class Overloads[Payload]:
    """The signatures of one function name, each with a registry-specific payload."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.entries: list[tuple[Signature, Payload]] = []
        self._match_cache: dict[Hashable, tuple[list[int], dict[int, tuple[Type, ...]]]] = {}

    def add(self, signature: Signature, payload: Payload) -> None:
        self.entries.append((signature, payload))
        self._match_cache.clear()

    def resolve(
        self, arguments: Sequence[Expr], span: Span | None = None
    ) -> ResolvedOverload[Payload]:
        """Return the best overload's payload, the cast arguments, and the result type."""
        best, targets = self._find_best_matches(arguments, span)
        if any(map(coercion.is_parameter, arguments)):
            arguments = list(map(_coerce_parameter, arguments, targets[best[0]], strict=False))
            best, targets = self._find_best_matches(arguments, span)
        if len(best) > 1 and any(map(coercion.is_untyped_text, arguments)):
            # DuckDB reports an ambiguous call, but command-line parameters are always text.
            arguments = [coercion.coerce_text_to_number(argument) for argument in arguments]
            best, targets = self._find_best_matches(arguments, span)
            best = sorted(best, key=lambda index: _rank_text_targets(arguments, targets[index]))
        signature, payload = self.entries[best[0]]
        *parameters, result = targets[best[0]]
        cast_arguments = _cast_arguments(arguments, parameters, span)
        if isinstance(signature.returns, Type):
            return ResolvedOverload(payload, cast_arguments, result)
        with attach_span(span):
            return_type = signature.returns(cast_arguments)
        if isinstance(return_type, Type):
            return ResolvedOverload(payload, cast_arguments, return_type)
        return ResolvedOverload(
            payload, _cast_arguments(arguments, return_type.parameters, span), return_type.result
        )

    def find_payload(self, arguments: Sequence[Expr]) -> Payload:
        """Return the payload for `arguments`, which `resolve` must already have cast."""
        return self.entries[self._find_best_matches(arguments, None)[0][0]][1]

    def _find_best_matches(
        self, arguments: Sequence[Expr], span: Span | None
    ) -> tuple[list[int], dict[int, tuple[Type, ...]]]:
        """Return the indices of the lowest-cost entries, and each one's (*parameters, result)."""
        key = tuple(map(_get_cache_key, arguments))
        if (cached := self._match_cache.get(key)) is None:
            matches = {
                i: _match_signature(entry[0], arguments) for i, entry in enumerate(self.entries)
            }
            viable = {index: match for index, match in matches.items() if match is not None}
            if not viable:
                raise self._make_mismatch_error(arguments, span)
            min_cost = min(cost for cost, _ in viable.values())
            targets = {
                index: data_types
                for index, (cost, data_types) in viable.items()
                if cost == min_cost
            }
            cached = self._match_cache[key] = (list(targets), targets)
        return cached

    def _make_mismatch_error(self, arguments: Sequence[Expr], span: Span | None) -> Error:
        argument_types = tuple(LAMBDA if isinstance(a, Lambda) else a.type for a in arguments)
        signatures = [signature for signature, _ in self.entries]
        if len(signatures) > _MAX_LISTED_OVERLOADS:
            match_counts = {
                s: sum(
                    map(
                        eq,
                        s.expand_patterns(len(argument_types)) or (),
                        argument_types,
                        strict=False,
                    )
                )
                for s in signatures
            }
            signatures = [s for s in signatures if match_counts[s] == max(match_counts.values())]
        candidates = dict.fromkeys(
            signature.format_signature(self.name) for signature in signatures
        )
        hint = "add a CAST, or use one of: " + "; ".join(candidates)
        return Error(
            f"there is no {Signature(argument_types, ANY).format_signature(self.name)}", span, hint
        )


def _get_cache_key(argument: Expr) -> Hashable:
    """Return every property of `argument` on which overload resolution depends."""
    if isinstance(argument, Lambda):
        return LAMBDA
    if (value := coercion.get_untyped_integer(argument)) is not None:
        return argument.type, value < 0, (~value if value < 0 else value).bit_length()
    return "text" if coercion.is_untyped_text(argument) else argument.type


def _cast_arguments(
    arguments: Sequence[Expr], data_types: Sequence[Type], span: Span | None
) -> tuple[Expr, ...]:
    return tuple(
        argument if isinstance(argument, Lambda) else coercion.cast(argument, data_type, span)
        for argument, data_type in zip(arguments, data_types, strict=True)
    )


def _coerce_parameter(argument: Expr, target: Type) -> Expr:
    is_number = coercion.is_parameter(argument) and target.is_numeric
    return coercion.coerce_text_to_number(argument) if is_number else argument


def _rank_text_targets(arguments: Sequence[Expr], targets: Sequence[Type]) -> int:
    """Rank `targets` for non-numeric untyped text: the least lossy type has the lowest rank."""
    ranks = {types.TIMESTAMP: 0, types.INTERVAL: 1, types.DOUBLE: 2}
    typed_arguments = zip(arguments, targets, strict=False)
    return sum(
        ranks.get(data_type, 3)
        for argument, data_type in typed_arguments
        if coercion.is_untyped_text(argument)
    )


def _match_signature(
    signature: Signature, arguments: Sequence[Expr]
) -> tuple[int, tuple[Type, ...]] | None:
    if (patterns := signature.expand_patterns(len(arguments))) is None:
        return None
    uses: dict[Type, list[Expr]] = {variable: [] for variable in _TYPE_VARIABLES}
    total_cost = 0
    for argument, pattern in zip(arguments, patterns, strict=True):
        if (cost := _get_argument_cost(argument, pattern)) is None:
            return None
        total_cost += cost
        _collect_variable_uses(argument, pattern, uses)
    bindings = {}
    for variable, exprs in uses.items():
        if (common_type := coercion.find_common_type(exprs)) is None:
            return None
        bindings[variable] = common_type
    targets = [
        _instantiate_pattern(p, a.type, bindings) for a, p in zip(arguments, patterns, strict=True)
    ]
    result = signature.returns if isinstance(signature.returns, Type) else ANY
    return total_cost, (*targets, _instantiate_pattern(result, types.NULL, bindings))


def _is_generic(pattern: Type) -> bool:
    return pattern in (ANY, ANY_STRUCT, *_TYPE_VARIABLES) or any(map(_is_generic, pattern.children))


def _get_target_cost(pattern: Type) -> int:
    return _TARGET_COSTS.get(pattern.name, 110)


def _get_argument_cost(argument: Expr, pattern: Type) -> int | None:
    if isinstance(argument, Lambda) or pattern == LAMBDA:
        return 0 if isinstance(argument, Lambda) and pattern == LAMBDA else None
    if pattern != ANY and pattern not in _TYPE_VARIABLES:
        if coercion.is_untyped_text(argument):
            if pattern == ANY_DECIMAL or _is_generic(pattern):
                return None
            return {types.VARCHAR: 1, types.JSON: 19}.get(pattern, 20)
        value = coercion.get_untyped_integer(argument)
        if value is not None and pattern.is_integer and pattern != argument.type:
            return _get_target_cost(pattern) - 90 if value in INTEGER_RANGES[pattern.name] else None
    return _get_cast_cost(argument.type, pattern)


def _get_cast_cost(source: Type, pattern: Type) -> int | None:
    if source == pattern or (source.name == pattern.name and pattern in (ANY_DECIMAL, ANY_STRUCT)):
        return 0
    if pattern == ANY or pattern in _TYPE_VARIABLES:
        return _GENERIC_COST
    if source.name == pattern.name and pattern.name in ("LIST", "MAP"):
        costs = list(map(_get_cast_cost, source.children, pattern.children, strict=False))
        # list_of(ANY) is a closer match than ANY.
        return None if None in costs else min(sum(filter(None, costs)), _GENERIC_COST - 1)
    return _get_target_cost(pattern) if coercion.can_cast_implicitly(source, pattern) else None


def _collect_variable_uses(argument: Expr, pattern: Type, uses: dict[Type, list[Expr]]) -> None:
    if pattern in uses:
        uses[pattern].append(argument)
    elif pattern.name == argument.type.name:
        for child, child_pattern in zip(argument.type.children, pattern.children, strict=False):
            _collect_variable_uses(Literal(None, child), child_pattern, uses)


def _instantiate_pattern(pattern: Type, source: Type, bindings: dict[Type, Type]) -> Type:
    """Return the concrete type of `pattern` for a value of type `source`."""
    if pattern in (ANY, ANY_STRUCT, LAMBDA):
        return source
    if pattern == ANY_DECIMAL:
        return (
            types.make_decimal_type(1, 0)
            if source == types.NULL
            else coercion.to_decimal_type(source)
        )
    if not pattern.children:
        return bindings.get(pattern, pattern)
    child_count = len(pattern.children)
    is_same_constructor = source.name == pattern.name and len(source.children) == child_count
    child_pairs = zip(
        pattern.children,
        source.children if is_same_constructor else [types.NULL] * child_count,
        strict=True,
    )
    return replace(
        pattern,
        children=tuple(
            _instantiate_pattern(child_pattern, child, bindings)
            for child_pattern, child in child_pairs
        ),
    )
