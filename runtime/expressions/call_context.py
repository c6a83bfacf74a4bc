"""The call context that is passed to a scalar function's kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from mrql.common.errors import Error
from mrql.planner.expressions import (
    Call,
)
from mrql.planner.types import Type
from mrql.runtime.casts import format_value
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.checked_arithmetic import CheckedResult
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.literals import Value, intersect_validity
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions.signatures import format_call
from mrql.runtime.kernels.array_types import Ints, Mask, Numbers


class RowError(Error):
    """An error with a mask of all failed rows, so that TRY need not bisect the batch."""

    failed_rows: Mask | None = None

    def with_failed_rows(self, failed_rows: Mask) -> RowError:
        self.failed_rows = failed_rows
        return self


class LambdaFunction(Protocol):
    """A lambda argument, as the callable that a kernel receives."""

    def __call__(self, parameters: Sequence[Array], parent_indices: Ints) -> Array:
        """Evaluate the lambda per item; item i belongs to row `parent_indices[i]`.

        Arrays in `parameters` beyond the lambda's arity are ignored.
        """


@dataclass
class Invocation:
    """One call of a kernel on `length` rows."""

    expr: Call
    context: Context
    length: int
    arguments: Sequence[Value]

    @property
    def type(self) -> Type:
        return self.expr.type

    @property
    def argument_types(self) -> list[Type]:
        return [argument.type for argument in self.expr.arguments]

    @property
    def time_zone(self) -> str:
        return self.context.settings.time_zone

    @cached_property
    def valid(self) -> Mask | None:
        """The mask of rows in which no argument is NULL; None if no argument has a NULL."""
        return intersect_validity(self.arguments, self.length)

    def make_result(self, data: Numbers, valid: Mask | None = None) -> Array:
        """Wrap `data` in the call's type, with NULL where an argument is NULL or not `valid`."""
        return arrays.from_values(data, get_storage_type(self.type), self.intersect_validity(valid))

    def intersect_validity(self, mask: Mask | None) -> Mask | None:
        if mask is None or self.valid is None:
            return self.valid if mask is None else mask
        return mask & self.valid

    def raise_if_any(self, mask: Mask, message: str) -> None:
        """Raise `RowError` if `mask` is true in any row that has no NULL argument."""
        if (failed := self._get_failed_rows(mask)) is not None:
            raise RowError(message).with_failed_rows(failed)

    def check_result(self, result: CheckedResult, valid: Mask | None = None) -> Array:
        """Like `make_result`, but raise `RowError` with the arguments of the first failed row."""
        if (failed := self._get_failed_rows(result.failed)) is None:
            return self.make_result(result.data, valid)
        call_text = format_call(self.expr.name, self.format_arguments(int(failed.argmax())))
        if self.type.is_numeric:
            raise RowError(
                f"{call_text} overflows {self.type}", hint="cast to a wider type"
            ).with_failed_rows(failed)
        raise RowError(f"{call_text} is out of range for {self.type}").with_failed_rows(failed)

    def _get_failed_rows(self, mask: Mask) -> Mask | None:
        if mask.any() and self.valid is not None:
            mask = mask & self.valid
        return mask if mask.any() else None

    def format_arguments(self, row_index: int) -> list[str]:
        typed_arguments = zip(self.arguments, self.argument_types, strict=True)
        return [
            format_value(value, data_type, row_index, self.context.settings)
            for value, data_type in typed_arguments
        ]
