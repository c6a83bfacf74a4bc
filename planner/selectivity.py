"""Selectivity estimation from column distributions."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from mrql.planner.expressions import (
    And,
    Call,
    Column,
    Compare,
    Expr,
    InList,
    IsNull,
    Literal,
    Not,
    Or,
    split_conjuncts,
)

# Default selectivities, used when no statistics apply.
_EQUALITY_SELECTIVITY = 0.05
_RANGE_SELECTIVITY = 0.35
_FUNCTION_SELECTIVITY = 0.1


class ColumnDistribution(NamedTuple):
    """The estimated distribution of the values of a column or expression."""

    origin: Hashable  # The scan or node that produces the values.
    origin_row_count: float
    domain_size: float  # Upper bound on distinct values, ignoring filters on other columns.
    distinct_count: float  # Upper bound on distinct values after all filters.
    low: Any = None
    high: Any = None
    has_statistics: bool = False  # Whether `domain_size` is based on more than a row count.
    null_fraction: float = 0.0
    width: float = 8.0

    @property
    def range_length(self) -> float | None:
        """The length of [`low`, `high`] for numeric and temporal values; otherwise None."""
        if isinstance(self.low, int) and isinstance(self.high, int):
            return max(self.high - self.low + 1, 1)
        if isinstance(self.low, float) and isinstance(self.high, float):
            return self.high - self.low if 0 < self.high - self.low < math.inf else None
        return None

    def estimate_range_fraction(self, low: Any, high: Any) -> float | None:
        if (range_length := self.range_length) is None:
            return None
        overlap = min(high, self.high) - max(low, self.low) + isinstance(self.low, int)
        return max(float(overlap / range_length), 0.0) if math.isfinite(overlap) else None

    def cap_distinct_count(self, row_count: float) -> ColumnDistribution:
        return self if self.distinct_count <= row_count else self._replace(distinct_count=row_count)

    def scale_domain(self, selectivity: float) -> ColumnDistribution:
        domain_size = max(self.domain_size * selectivity, 1.0)
        return self._replace(
            domain_size=domain_size,
            distinct_count=min(self.distinct_count, domain_size),
            null_fraction=0.0,
        )


type DistributionLookup = Callable[[Expr], ColumnDistribution]


def estimate_filter(
    predicate: Expr, get_distribution: DistributionLookup
) -> tuple[float, dict[Expr, ColumnDistribution]]:
    """Return the selectivity of `predicate` and the new distribution of each value it restricts."""
    distributions: dict[Expr, ColumnDistribution] = {}
    selectivity = 1.0
    for conjunct in split_conjuncts(predicate):
        match conjunct:
            case Compare(left=value, right=Literal()) | InList(operand=value):
                distribution = distributions.get(value) or get_distribution(value)
                non_null_selectivity, distributions[value] = _estimate_constant_comparison(
                    conjunct, distribution
                )
                selectivity *= non_null_selectivity * (1 - distribution.null_fraction)
            case _:
                selectivity *= _estimate_selectivity(conjunct, get_distribution)
    return selectivity, distributions


def _estimate_constant_comparison(
    predicate: Expr, distribution: ColumnDistribution
) -> tuple[float, ColumnDistribution]:
    per_value = (
        1 / distribution.domain_size
        if distribution.has_statistics
        else max(_EQUALITY_SELECTIVITY, 1 / distribution.domain_size)
    )
    match predicate:
        case InList():
            selectivity = min(
                len(predicate.values) * per_value, 1.0 if distribution.has_statistics else 0.5
            )
        case Compare(operator="=" | "is not distinct"):
            return per_value, distribution.scale_domain(0)
        case Compare(operator="<" | "<=" | ">" | ">=", right=Literal(value=bound)):
            return _estimate_range_comparison(distribution, predicate.operator, bound)
        case _:
            selectivity = max(1 - per_value, 0.5)
    return selectivity, distribution.scale_domain(selectivity)


def _estimate_range_comparison(
    distribution: ColumnDistribution, operator: str, bound: Any
) -> tuple[float, ColumnDistribution]:
    if distribution.range_length is None or type(bound) is not type(distribution.low):
        return _RANGE_SELECTIVITY, distribution.scale_domain(_RANGE_SELECTIVITY)
    is_exclusive = isinstance(bound, int) and "=" not in operator
    if "<" in operator:
        low, high = distribution.low, min(distribution.high, bound - is_exclusive)
    else:
        low, high = max(distribution.low, bound + is_exclusive), distribution.high
    selectivity = max(
        distribution.estimate_range_fraction(low, high) or 0.0, 1 / distribution.domain_size
    )
    return selectivity, distribution.scale_domain(selectivity)._replace(low=low, high=high)


def _estimate_selectivity(predicate: Expr, get_distribution: DistributionLookup) -> float:
    match predicate:
        case Literal():
            return float(bool(predicate.value))
        case Or():
            return 1 - math.prod(
                1 - estimate_filter(disjunct, get_distribution)[0]
                for disjunct in predicate.arguments
            )
        case Not():
            return max(
                1 - estimate_filter(predicate.operand, get_distribution)[0], _EQUALITY_SELECTIVITY
            )
        case IsNull():
            return max(get_distribution(predicate.operand).null_fraction, _EQUALITY_SELECTIVITY)
        case Compare(operator="=" | "is not distinct"):
            return estimate_join_selectivity(
                [(get_distribution(predicate.left), get_distribution(predicate.right))]
            )
        case Compare(operator="<>" | "is distinct"):
            return 1 - _EQUALITY_SELECTIVITY
        case Compare() | And() | Column():
            return _RANGE_SELECTIVITY
        case Call():
            return _FUNCTION_SELECTIVITY
    return 0.5


def estimate_join_selectivity(
    keys: Iterable[tuple[ColumnDistribution, ColumnDistribution]],
) -> float:
    """Estimate the fraction of row pairs that are equal on all `keys`."""
    by_tables: dict[Hashable, list[tuple[ColumnDistribution, ColumnDistribution]]] = defaultdict(
        list
    )
    for left, right in keys:
        by_tables[left.origin, right.origin].append((left, right))
    selectivity = 1.0
    for pairs in by_tables.values():
        cardinalities = [_estimate_key_cardinality(*pair) for pair in pairs]
        # The columns are likely a composite key of the smaller table, so they are correlated.
        min_row_count = min(side.origin_row_count for side in pairs[0])
        selectivity /= max(min(math.prod(cardinalities), min_row_count), *cardinalities)
    return selectivity


def _estimate_key_cardinality(left: ColumnDistribution, right: ColumnDistribution) -> float:
    """Estimate the number of distinct key values across `left` and `right`."""
    small, large = (
        (left, right) if left.origin_row_count <= right.origin_row_count else (right, left)
    )
    # Assume that, where the ranges overlap, the larger table has a foreign key to the smaller.
    comparable = small.range_length is not None and type(small.low) is type(large.low)
    overlap = large.estimate_range_fraction(small.low, small.high) if comparable else None
    domain_size = min(
        large.domain_size, small.domain_size / max(1.0 if overlap is None else overlap, 1e-9)
    )
    return max(
        min(domain_size, small.domain_size),
        min(domain_size, large.distinct_count),
        small.distinct_count,
        1.0,
    )


def estimate_distinct_tuples(distributions: Iterable[ColumnDistribution]) -> float:
    """Return an upper bound on the distinct tuples of columns with `distributions`."""
    by_origin: dict[Hashable, float] = {}
    for distribution in distributions:
        product = by_origin.get(distribution.origin, 1.0) * distribution.distinct_count
        by_origin[distribution.origin] = min(product, distribution.origin_row_count)
    return math.prod(by_origin.values())
