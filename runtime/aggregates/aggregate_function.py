"""The interface of aggregate functions, which accumulate rows into one state per group."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from mrql.common.records import record
from mrql.planner.plan import AggregateCall
from mrql.planner.types import Type
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.context import Context
from mrql.runtime.kernels.array_types import Ints, Mask


class AggregateFunction(ABC):
    """`ids` is the group id of each row or state, and is less than `group_count`.

    The results of `get_states` and `finish` may alias internal buffers, so do not call `add` or
    `merge` after them.
    """

    is_bounded = False  # Whether the state size is bounded regardless of the row count.

    @abstractmethod
    def add(self, inputs: Sequence[Array], ids: Ints, group_count: int, mask: Mask | None) -> None:
        """Accumulate the rows where `mask` is true, or all rows if it is None."""

    @abstractmethod
    def merge(self, states: Array, ids: Ints, group_count: int) -> None:
        """Merge `states`, whose rows follow all rows accumulated so far in input order."""

    @abstractmethod
    def get_states(self, group_count: int) -> Array: ...

    @abstractmethod
    def finish(self, group_count: int) -> Array: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...


class OrderKey(NamedTuple):
    """A sort key, identified by its `position` in an aggregate function's inputs."""

    position: int
    descending: bool = False
    nulls_first: bool = False


@record(slots=True)
class AggregateSetup:
    """The parameters of an `AggregateFunction`. Its inputs are values, then any extra sort keys."""

    call: AggregateCall
    data_types: tuple[Type, ...]
    constants: tuple[Any, ...]
    order: tuple[OrderKey, ...]
    context: Context
