"""User-defined aggregates: one instance of the user's class per group."""

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from mrql.planner.types import BLOB
from mrql.runtime.aggregates.aggregate_function import AggregateFunction, AggregateSetup
from mrql.runtime.aggregates.buffered_state import BufferedAggregate, GroupedRows
from mrql.runtime.aggregates.order_keys import sort_within_groups
from mrql.runtime.aggregates.registry import Definition
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.udf.conversion import from_python, to_python
from mrql.runtime.udf.definition import UdfBody, UserDefinedFunction
from mrql.runtime.udf.scalars import PYTHON_BATCH_ROWS, zip_arguments
from mrql.runtime.udf.serialization import LazyAnnotationPickler

_SAMPLE_COUNT = 8
_INSTANCE_OVERHEAD_BYTES = 200
_UNPICKLED_SIZE_RATIO = 6


class UserDefinedAggregate(UserDefinedFunction):
    def __init__(self, label: str, identity: str, version: str | None, body: UdfBody) -> None:
        super().__init__(label, identity, version, body)
        skip_nulls = [
            index for index, parameter in enumerate(body.parameters) if not parameter.nullable
        ]
        can_merge = hasattr(body.target, "merge")
        self.definition = Definition(
            label,
            _create_aggregate,
            skip_nulls=skip_nulls,
            ordered=True,
            has_compact_state=can_merge,
        )


def _create_aggregate(setup: AggregateSetup) -> AggregateFunction:
    udf = setup.call.udf
    assert isinstance(udf, UserDefinedAggregate)
    instances = _InstanceAggregate(udf, setup.context)
    if udf.definition.has_compact_state and not setup.order:
        return instances

    def finish_rows(rows: GroupedRows, group_count: int) -> Array:
        rows = rows.take(sort_within_groups(rows.ids, group_count, rows.columns, setup.order)[1])
        instances.add(rows.columns[: len(setup.call.arguments)], rows.ids, group_count, None)
        return instances.finish(group_count)

    return BufferedAggregate(setup.data_types, finish_rows)


class _InstanceAggregate(AggregateFunction):
    """Creates a group's instance at its first value. The partial state is the pickled instance."""

    is_bounded = True

    def __init__(self, udf: UserDefinedFunction, context: Context) -> None:
        self._udf, self._context = udf, context
        self._instances: list[Any] = []
        self._input_count = 0  # Rows added plus scaled state bytes merged: a proxy for growth.
        self._last_estimate = (0, 0)  # (`_input_count`, estimated bytes) at the last sampling.

    def _grow_instances(self, group_count: int) -> list[Any]:
        self._instances += [None] * (group_count - len(self._instances))
        return self._instances

    def add(self, inputs: Sequence[Array], ids: Ints, group_count: int, mask: Mask | None) -> None:
        instances = self._grow_instances(group_count)
        ids, inputs = GroupedRows(ids, inputs).filter(mask)
        self._input_count += len(ids)
        with self._udf.translate_errors(self._context):
            aggregate_class, parameters, *_ = self._udf.body
            for start in range(0, len(ids), PYTHON_BATCH_ROWS):
                group_ids = ids[start : start + PYTHON_BATCH_ROWS].tolist()
                for group in set(group_ids):
                    if instances[group] is None:
                        instances[group] = aggregate_class()
                columns = [array.slice(start, PYTHON_BATCH_ROWS) for array in inputs]
                rows = zip_arguments(
                    list(map(to_python, columns, parameters, strict=False)), len(group_ids)
                )
                for group, row in zip(group_ids, rows, strict=True):
                    instances[group].add(*row)

    def merge(self, states: Array, ids: Ints, group_count: int) -> None:
        instances = self._grow_instances(group_count)
        self._input_count += states.nbytes // _UNPICKLED_SIZE_RATIO
        with self._udf.translate_errors(self._context):
            for group, state in zip(
                ids.tolist(), arrays.decode_dictionary(states).to_pylist(), strict=True
            ):
                if state is None:
                    continue
                other = _StateReader(state, self._udf).load()
                if instances[group] is None:
                    instances[group] = other
                else:
                    instances[group].merge(other)

    def get_states(self, group_count: int) -> Array:
        return to_array(self._pickle_instances(self._grow_instances(group_count)), BLOB)

    def _pickle_instances(self, instances: Sequence[Any]) -> list[bytes | None]:
        with self._udf.translate_errors(self._context):
            writer = _StateWriter(self._udf.deserialized.classes)
            return [None if instance is None else writer.dumps(instance) for instance in instances]

    def finish(self, group_count: int) -> Array:
        instances = self._grow_instances(group_count)
        with self._udf.translate_errors(self._context):
            results = [instance.finish() for instance in instances if instance is not None]
            array = from_python(results, self._udf.body.result)
        rows = np.flatnonzero([instance is not None for instance in instances])
        return arrays.scatter(array, rows, group_count)

    @property
    def nbytes(self) -> int:
        """An estimate from sampled instances, recomputed when `_input_count` grows by 50%."""
        input_count, estimate = self._last_estimate
        if self._input_count > 1.5 * input_count:
            sample = self._pickle_instances(
                self._instances[:: len(self._instances) // _SAMPLE_COUNT + 1]
            )
            mean_bytes = sum(len(state or b"") for state in sample) // max(len(sample), 1)
            estimate = len(self._instances) * (
                _INSTANCE_OVERHEAD_BYTES + _UNPICKLED_SIZE_RATIO * mean_bytes
            )
            self._last_estimate = (input_count := self._input_count, estimate)
        return estimate * self._input_count // max(input_count, 1)


def _class_placeholder(index: int) -> type:
    """Represent user class `index` in a pickled state. `_StateReader` resolves the reference."""
    raise NotImplementedError


class _StateWriter(LazyAnnotationPickler):
    """Pickles user classes by index; cloudpickle would copy their definitions into every state."""

    def __init__(self, classes: Sequence[type]) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._class_indices = {id(cls): index for index, cls in enumerate(classes)}

    def reducer_override(self, item: Any) -> Any:
        if (index := self._class_indices.get(id(item))) is not None:
            return _class_placeholder, (index,)
        return super().reducer_override(item)

    def dumps(self, instance: object) -> bytes:
        self._file.seek(0)
        self._file.truncate()
        self.clear_memo()
        self.dump(instance)
        return self._file.getvalue()


class _StateReader(pickle.Unpickler):
    def __init__(self, state: bytes, udf: UserDefinedFunction) -> None:
        super().__init__(io.BytesIO(state))
        self._udf = udf

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _class_placeholder.__name__):
            return self._udf.get_class
        return super().find_class(module, name)
