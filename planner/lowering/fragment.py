"""A stage under construction, and the properties that its consumer requires."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from mrql.common.records import record
from mrql.planner.expressions import Column, Expr
from mrql.planner.plan import Plan, Project, Unary, Values
from mrql.planner.stages import Branch, Stage


class RuntimeFilter(NamedTuple):
    """A downstream join retains only rows whose `key` occurs in column `source_key` of `stage`."""

    key: Column
    stage: Stage
    source_key: Column


class RequiredProperties(NamedTuple):
    """The columns and rows that the consumer of a plan needs, and its partitioning."""

    columns: frozenset[Column]
    runtime_filters: tuple[RuntimeFilter, ...] = ()
    row_limit: int | None = None
    partition_keys: tuple[Column, ...] = ()  # The consumer shuffles every row by these.

    @classmethod
    def from_columns(cls, columns: Iterable[Column]) -> RequiredProperties:
        return cls(frozenset(columns))

    def select_columns(self, columns: Iterable[Column]) -> tuple[Column, ...]:
        return tuple(column for column in dict.fromkeys(columns) if column in self.columns)


@record()
class PlanFragment:
    """The `branches` of an unsubmitted stage, and the partitioning of their rows among tasks.

    Rows that are equal on all `keys` are in one task; each key is a set of equivalent columns.
    If `is_hash_partitioned`, each task reads a range of the query's default hash buckets.
    """

    branches: tuple[Branch, ...]
    is_single_task: bool = False
    keys: tuple[frozenset[Column], ...] = ()
    is_hash_partitioned: bool = False
    broadcast_bytes: float = 0  # The total size of the broadcast join tables in each task.

    @classmethod
    def make_single_task(cls, plan: Plan) -> PlanFragment:
        return cls((Branch(plan),), is_single_task=True)

    @classmethod
    def make_empty(cls, columns: Iterable[Column]) -> PlanFragment:
        return cls.make_single_task(Values(tuple(columns), ()))

    @classmethod
    def concatenate(cls, fragments: Iterable[PlanFragment]) -> PlanFragment:
        parts = list(fragments)
        return parts[0] if len(parts) == 1 else cls(tuple(b for f in parts for b in f.branches))

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.branches[0].plan.columns

    def is_grouped_by(self, columns: Iterable[Column]) -> bool:
        column_set = set(columns)
        return self.is_single_task or (
            bool(self.keys) and all(key & column_set for key in self.keys)
        )

    def map_plans(self, transform: Callable[[Plan], Plan]) -> PlanFragment:
        return replace(
            self, branches=tuple(replace(b, plan=transform(b.plan)) for b in self.branches)
        )

    def add_operator(self, node: Unary) -> PlanFragment:
        """Append `node` to the plan of every branch."""
        return self.map_plans(lambda plan: node.with_inputs((plan,)))

    def project(self, items: Mapping[Column, Expr]) -> PlanFragment:
        if tuple(items) == tuple(items.values()) == self.columns:
            return self
        keys = tuple(frozenset(c for c, e in items.items() if e in key) for key in self.keys)
        projected = self.map_plans(lambda plan: Project(plan, dict(items)))
        return replace(projected, keys=keys) if all(keys) else projected.clear_keys()

    def clear_keys(self) -> PlanFragment:
        return replace(self, keys=(), is_hash_partitioned=False)

    def disable_key_splitting(self) -> PlanFragment:
        """Forbid splitting a hot key among tasks, because the next operator relies on `keys`."""
        return replace(
            self, branches=tuple(replace(b, splittable_read=None) for b in self.branches)
        )

    def mark_python_udf(self) -> PlanFragment:
        return replace(self, branches=tuple(replace(b, has_python_udf=True) for b in self.branches))

    def prune_columns(self, required: RequiredProperties) -> PlanFragment:
        """Retain only `required.columns`, for an operator that buffers all input columns."""
        return self.project({column: column for column in required.select_columns(self.columns)})
