"""Evaluation of one aggregate call: its arguments, FILTER, DISTINCT, ORDER BY and function."""

from collections.abc import Sequence
from typing import Protocol, cast

import numpy as np

from mrql.common.errors import attach_span
from mrql.planner.expressions import Column, Expr, Literal
from mrql.planner.plan import AggregateCall, RowsCall
from mrql.runtime.aggregates.aggregate_function import AggregateFunction, AggregateSetup, OrderKey
from mrql.runtime.aggregates.buffered_state import DistinctAggregate, GroupedRows
from mrql.runtime.aggregates.registry import Definition, get_aggregate_definition
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.literals import broadcast, intersect_validity, to_scalar
from mrql.runtime.kernels.array_types import Ints, Mask


class _UserDefinedAggregate(Protocol):
    @property
    def definition(self) -> Definition: ...


class Accumulator:
    """`ids` is the group id of each row or state; `group_count` never decreases between calls.

    The results of `get_states` and `finish` may alias internal buffers, so do not call `update` or
    `merge` after them.
    """

    def __init__(self, call: AggregateCall, context: Context) -> None:
        self._call = call
        self._definition = definition = _get_definition(call)
        self._value_arguments = call.arguments[: definition.value_count]
        order = call.order if definition.ordered else ()
        extra_sort_keys = dict.fromkeys(
            key.column for key in order if key.column not in self._value_arguments
        )
        self._inputs = (*self._value_arguments, *extra_sort_keys)
        self._setup = AggregateSetup(
            call,
            data_types=tuple(expr.type for expr in self._inputs),
            constants=tuple(
                cast(Literal, a).value for a in call.arguments[len(self._value_arguments) :]
            ),
            order=tuple(
                OrderKey(self._inputs.index(column), *direction) for column, *direction in order
            ),
            context=context,
        )
        self.function = self.make_function()

    def make_function(self) -> AggregateFunction:
        function: AggregateFunction = self._definition.run(self._setup)
        if not self._call.distinct or self._definition.idempotent:
            return function

        def finish_groups(rows: GroupedRows, group_count: int) -> Array:
            function.add(rows.columns, rows.ids, group_count, None)
            return function.finish(group_count)

        return DistinctAggregate(self._setup.data_types, finish_groups)

    def get_inputs(self, batch: Batch) -> tuple[Sequence[Array], Mask | None]:
        """Return the function's inputs, and the mask of rows to aggregate (None for all rows)."""
        inputs = [evaluate_argument(expr, batch) for expr in self._inputs]
        values = enumerate(inputs[: len(self._value_arguments)])
        skip_nulls = self._definition.skip_nulls
        mask = intersect_validity(
            [array for index, array in values if index in skip_nulls], batch.length
        )
        if self._call.filter is not None:
            filter_mask = arrays.get_true_mask(batch[self._call.filter])
            mask = filter_mask if mask is None else mask & filter_mask
        return inputs, mask

    def update(self, batch: Batch, ids: Ints, group_count: int) -> None:
        inputs, mask = self.get_inputs(batch)
        with CallScope(self._call):
            self.function.add(inputs, ids, group_count, mask)

    def merge(self, states: Array, ids: Ints, group_count: int) -> None:
        with CallScope(self._call):
            self.function.merge(states, ids, group_count)

    def get_states(self, group_count: int) -> Array:
        with CallScope(self._call):
            return self.function.get_states(group_count)

    def finish(self, group_count: int) -> Array:
        with CallScope(self._call):
            return self.function.finish(group_count)

    @property
    def nbytes(self) -> int:
        return self.function.nbytes


def _get_definition(call: AggregateCall) -> Definition:
    if call.udf is None:
        return get_aggregate_definition(call)
    return cast(_UserDefinedAggregate, call.udf).definition


def evaluate_argument(argument: Expr, batch: Batch) -> Array:
    if isinstance(argument, Literal):
        return broadcast(to_scalar(argument), batch.length)
    return batch[cast(Column, argument)]


class CallScope(attach_span):
    """Attach the span of `call` to errors, and suppress numpy's infinity and NaN warnings."""

    def __init__(self, call: AggregateCall | RowsCall) -> None:
        self._span, self._errstate = call.span, np.errstate(all="ignore")

    def __enter__(self) -> None:
        self._errstate.__enter__()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._errstate.__exit__(None, None, None)
        super().__exit__(error_type, error, traceback)
