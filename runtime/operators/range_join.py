"""Range joins: inequalities narrow each left row's candidates to a range of sorted right rows.

Each group is sorted by the right expression of the upper bound, which determines the end of the
range. The running maximum of the right expression of the lower bound determines its start.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mrql.planner.expressions import (
    COMMUTED_INEQUALITIES,
    Compare,
    Expr,
    collect_columns,
    is_volatile,
    split_conjuncts,
)
from mrql.planner.plan import Join
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.kernels import range_join
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.keys.encoding import as_int64, encode_keys
from mrql.runtime.keys.sorting import argsort_rows

type Evaluate = Callable[[Expr], Array]


class Bound(NamedTuple):
    left: Expr
    right: Expr


class RangeCondition(NamedTuple):
    """A match has `right <= left` for `upper`, and `right >= left` for `lower`."""

    upper: Bound | None = None
    lower: Bound | None = None

    @classmethod
    def from_join(cls, join: Join) -> RangeCondition:
        bounds: dict[str, Bound] = {}
        left_columns, right_columns = set(join.left.columns), set(join.right.columns)
        for conjunct in split_conjuncts(join.condition):
            if not isinstance(conjunct, Compare) or conjunct.operator not in COMMUTED_INEQUALITIES:
                continue
            conjunct = (
                conjunct
                if collect_columns(conjunct.left) <= left_columns
                else conjunct.swap_operands()
            )
            left_refs, right_refs = collect_columns(conjunct.left), collect_columns(conjunct.right)
            spans_sides = (
                left_refs
                and right_refs
                and left_refs <= left_columns
                and right_refs <= right_columns
            )
            if spans_sides and arrays.is_fixed_width(get_storage_type(conjunct.left.type)):
                name = "upper" if ">" in conjunct.operator else "lower"
                bounds.setdefault(name, Bound(conjunct.left, conjunct.right))
        return cls() if bounds and is_volatile(join.condition) else cls(**bounds)


class RangeIndex:
    """Sorts the right `row_indices` within each group; `offsets` delimits the groups."""

    def __init__(
        self, condition: RangeCondition, offsets: Ints, row_indices: Ints, evaluate: Evaluate
    ) -> None:
        self._condition, self._offsets = condition, offsets
        values = [_to_words(evaluate(bound.right))[row_indices] for bound in condition if bound]
        groups = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        order = argsort_rows([arrays.from_values(groups), arrays.from_values(values[0])])
        self.row_indices = row_indices[order]
        self._sorted_values, self._running_max = values[0][order], values[-1][order]
        range_join.accumulate_maximum(offsets, self._running_max)
        self.nbytes = (
            self.row_indices.nbytes + self._sorted_values.nbytes + self._running_max.nbytes
        )

    def find_ranges(self, groups: Ints, evaluate: Evaluate) -> Ints:
        """Return the start and stop of each left row's candidates in `row_indices`, interleaved."""
        ranges = self._offsets.take((groups[:, None] + (0, 1)) * (groups >= 0)[:, None])
        if (upper := self._condition.upper) is not None:
            range_join.narrow_runs(
                self._sorted_values, _to_words(evaluate(upper.left)), True, ranges
            )
        if (lower := self._condition.lower) is not None:
            range_join.narrow_runs(
                self._running_max, _to_words(evaluate(lower.left)), False, ranges
            )
        return ranges.ravel()


def _to_words(array: Array) -> Ints:
    """Encode as order-preserving int64. A NULL never matches, so its encoding is arbitrary."""
    numbers = encode_keys([array])[-1].numbers
    assert numbers is not None
    return as_int64(numbers)
