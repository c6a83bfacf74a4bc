"""Variance, regression and the higher moments."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mrql.common.errors import Error
from mrql.planner.types import DOUBLE
from mrql.runtime.aggregates.aggregate_function import AggregateFunction, AggregateSetup
from mrql.runtime.aggregates.fixed_state import MapMergeAggregate, to_double_array
from mrql.runtime.aggregates.registry import aggregate
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.kernels import aggregation
from mrql.runtime.kernels.array_types import Floats, Mask


class Moments(NamedTuple):
    """Means, and summed products of the deviations from them, for each group."""

    n: Floats
    x: Floats
    xx: Floats
    y: Floats = np.zeros(0)
    yy: Floats = np.zeros(0)
    xy: Floats = np.zeros(0)


def _register_statistic(
    names: str,
    arity: int,
    help: str,
    formula: Callable[[Moments], Floats],
    is_defined: Callable[[Moments], Mask] = lambda m: m.n > 0,
) -> None:
    def finish_states(table: Floats) -> Array:
        moments = Moments(*table.T)
        return to_double_array(formula(moments), is_defined(moments))

    def build_aggregate(setup: AggregateSetup) -> AggregateFunction:
        if arity == 1:
            return MapMergeAggregate(3, lambda x: (x, 0), aggregation.merge_moments, finish_states)
        return MapMergeAggregate(
            6, lambda y, x: (x, 0, y, 0, 0), aggregation.merge_moments, finish_states
        )

    aggregate(names, [DOUBLE] * arity, returns=DOUBLE, help=help)(build_aggregate)


def _has_multiple_rows(m: Moments) -> Mask:
    return m.n > 1


def _has_x_variance(m: Moments) -> Mask:
    varies: Mask = (m.n > 1) & (m.xx != 0)
    return varies


def _compute_variance(m: Moments) -> Floats:
    return np.where(m.n > 1, m.xx / m.n, 0.0)


def _compute_correlation(m: Moments) -> Floats:
    stddev_product: Floats = np.sqrt(m.xx / m.n) * np.sqrt(m.yy / m.n)
    return m.xy / m.n / stddev_product


def _compute_r_squared(m: Moments) -> Floats:
    return np.where(m.yy == 0, 1.0, _compute_correlation(m) ** 2)


_register_statistic(
    "var_samp variance", 1, "The sample variance.", lambda m: m.xx / (m.n - 1), _has_multiple_rows
)
_register_statistic("var_pop", 1, "The population variance.", _compute_variance)
_register_statistic(
    "stddev_samp stddev",
    1,
    "The sample deviation.",
    lambda m: np.sqrt(m.xx / (m.n - 1)),
    _has_multiple_rows,
)
_register_statistic(
    "stddev_pop", 1, "The population deviation.", lambda m: np.sqrt(_compute_variance(m))
)
_register_statistic("sem", 1, "The standard error of the mean.", lambda m: np.sqrt(m.xx) / m.n)
_register_statistic("covar_pop", 2, "The population covariance.", lambda m: m.xy / m.n)
_register_statistic(
    "covar_samp", 2, "The sample covariance.", lambda m: m.xy / (m.n - 1), _has_multiple_rows
)
_register_statistic("corr", 2, "Pearson's correlation.", _compute_correlation)
_register_statistic("regr_avgx", 2, "The average x of the pairs (y, x).", lambda m: m.x)
_register_statistic("regr_avgy", 2, "The average y of the pairs (y, x).", lambda m: m.y)
_register_statistic("regr_sxx", 2, "The summed squared deviations of x.", lambda m: m.xx)
_register_statistic("regr_syy", 2, "The summed squared deviations of y.", lambda m: m.yy)
_register_statistic("regr_sxy", 2, "The summed products of the deviations.", lambda m: m.xy)
_register_statistic(
    "regr_slope", 2, "The slope of y's least-squares line on x.", lambda m: m.xy / m.xx
)
_register_statistic(
    "regr_intercept",
    2,
    "That line's y at x = 0.",
    lambda m: m.y - m.xy / m.xx * m.x,
    _has_x_variance,
)
_register_statistic(
    "regr_r2",
    2,
    "The fraction of y's variance that x explains.",
    _compute_r_squared,
    _has_x_variance,
)


def _make_moment_aggregate(
    name: str, formula: Callable[..., tuple[Floats, Mask]]
) -> AggregateFunction:
    """`formula` gets the count and the second to fourth central moments."""

    def finish_states(table: Floats) -> Array:
        n = table[:, 0]
        mean, squares, cubes, fourths = (table[:, 1:] / n[:, None]).T
        second = squares - mean**2
        third = cubes - 3 * squares * mean + 2 * mean**3
        fourth = fourths - 4 * cubes * mean + 6 * squares * mean**2 - 3 * mean**4
        values, defined = formula(n, second, third, fourth)
        # The variance is zero within rounding error.
        defined &= ~(second <= 8 * np.finfo(np.float64).eps * squares)
        if not np.isfinite(values[defined]).all():
            raise Error(f"{name} is out of range")
        return to_double_array(values, defined)

    return MapMergeAggregate(
        5, lambda x: (x, x * x, x * x * x, np.square(x * x)), aggregation.merge_sums, finish_states
    )


@aggregate("skewness", [DOUBLE], returns=DOUBLE)
def _build_skewness(setup: AggregateSetup) -> AggregateFunction:
    """The sample skewness."""

    def compute_skewness(
        n: Floats, second: Floats, third: Floats, _: Floats
    ) -> tuple[Floats, Mask]:
        return np.sqrt(n * (n - 1)) / (n - 2) * third / second**1.5, n > 2

    return _make_moment_aggregate(setup.call.name, compute_skewness)


@aggregate("kurtosis", [DOUBLE], returns=DOUBLE)
def _build_kurtosis(setup: AggregateSetup) -> AggregateFunction:
    """The sample excess kurtosis."""

    def compute_kurtosis(
        n: Floats, second: Floats, _: Floats, fourth: Floats
    ) -> tuple[Floats, Mask]:
        return (n - 1) * ((n + 1) * fourth / second**2 - 3 * (n - 1)) / (n - 2) / (n - 3), n > 3

    return _make_moment_aggregate(setup.call.name, compute_kurtosis)


@aggregate("kurtosis_pop", [DOUBLE], returns=DOUBLE)
def _build_population_kurtosis(setup: AggregateSetup) -> AggregateFunction:
    """The population excess kurtosis."""
    return _make_moment_aggregate(
        setup.call.name, lambda n, second, _, fourth: (fourth / second**2 - 3, n > 1)
    )
