"""The rows of a finished query."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from mrql.planner.expressions import Column, Literal
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.literals import from_array, to_array
from mrql.runtime.shuffle.file_format import ShuffleWriter, read_record_batches, to_batches


class ResultPart(NamedTuple):
    """One task's output."""

    buffer: pa.Buffer
    row_count: int


class ResultSet:
    """Backed by memory or by maps of deleted files, which are freed with the last reference."""

    def __init__(self, columns: Sequence[Column] = (), parts: Sequence[ResultPart] = ()) -> None:
        self.columns = tuple(columns)
        self._parts = parts
        self.row_count = sum(part.row_count for part in parts)

    @classmethod
    def from_value(cls, name: str, value: Literal) -> ResultSet:
        column, sink = Column(name, value.type), pa.BufferOutputStream()
        writer = ShuffleWriter(sink, [column], batch_rows=1)
        writer.write(Batch({column: to_array([value.value], value.type)}, 1))
        writer.close()
        return cls([column], [ResultPart(sink.getvalue(), 1)])

    def with_columns(self, columns: Sequence[Column]) -> ResultSet:
        """Return the same rows under copies of `columns`, so that duplicates become distinct.

        `columns` must have the types of `self.columns`.
        """
        return ResultSet([column.with_new_id() for column in columns], self._parts)

    def iter_batches(self, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        stop = self.row_count if stop is None else stop
        column_indices = {column: index for index, column in enumerate(self.columns)}
        for part in self._parts:
            if row_range := range(max(start, 0), min(stop, part.row_count)):
                yield from to_batches(
                    read_record_batches(part.buffer, rows=row_range), column_indices
                )
            start, stop = start - part.row_count, stop - part.row_count

    def to_tuples(self) -> list[tuple[Any, ...]]:
        """Return the rows, with values in the representation of `Literal.value`."""
        return [
            row
            for batch in self.iter_batches()
            for row in zip(*(from_array(batch[c], c.type) for c in self.columns), strict=True)
        ]
