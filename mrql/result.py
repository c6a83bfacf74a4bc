"""The result of a statement."""

import html
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner.types import VARCHAR, Field
from mrql.runtime.casts import cast_array
from mrql.runtime.casts.arrow_conversion import to_public, to_public_schema
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.session.statement_result import StatementResult
from mrql.runtime.shuffle.result_set import ResultSet
from mrql.runtime.tasks.errors import convert_exceptions

if TYPE_CHECKING:
    import pandas

_PREVIEW_EDGE_ROWS = 10
_MAX_CELL_LENGTH = 200
_MAX_THREADS = 8


class Result:
    """Rows that stay on disk until they are read. They can be read any number of times.

    `kind` is "rows" for a query, "text" for EXPLAIN, and "none" for any other statement.
    """

    def __init__(self, statement_result: StatementResult) -> None:
        self.kind = statement_result.kind
        self.stats = statement_result.stats
        self.columns = statement_result.rows.columns
        self.num_rows = statement_result.rows.row_count
        self.fields = [Field(column.name, column.type) for column in self.columns]
        self._rows: ResultSet | None = statement_result.rows
        self._settings = statement_result.settings

    def __repr__(self) -> str:
        if self.kind == "text":
            return self.text
        columns = ", ".join(f"{name} {data_type}" for name, data_type in self.fields)
        return f"<mrql.Result of {self._format_row_count()} ({columns})>"

    @property
    def schema(self) -> pa.Schema:
        return to_public_schema(self.fields)

    @property
    def text(self) -> str:
        """The output of EXPLAIN."""
        if self.kind != "text":
            raise Error("only the result of EXPLAIN is text")
        return str(self.to_arrow()[0][0].as_py())

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Iterate over the rows in order, with one batch in memory at a time."""
        return map(self._to_public_batch, self.storage_batches())

    def storage_batches(self, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        """Iterate over rows `start` to `stop` as batches of `columns`, in storage types."""
        if self._rows is None:
            raise Error("the result is closed")
        return self._rows.iter_batches(start, stop)

    def slice(self, offset: int, length: int) -> pa.Table:
        batches = self.storage_batches(offset, offset + length)
        if length <= self._settings.batch_rows:
            return pa.Table.from_batches(map(self._to_public_batch, batches), self.schema)
        with ThreadPoolExecutor(min(self._settings.workers, _MAX_THREADS)) as pool:
            return pa.Table.from_batches(pool.map(self._to_public_batch, batches), self.schema)

    def to_arrow(self) -> pa.Table:
        return self.slice(0, self.num_rows)

    # Quoted, so that inspect.signature works although pandas is not imported.
    def to_pandas(self) -> "pandas.DataFrame":  # noqa: UP037
        """Integers and booleans with NULLs get pandas' nullable types, so that none is rounded."""
        try:
            import pandas
        except ImportError:
            raise Error("to_pandas needs pandas", hint="pip install pandas") from None
        table = self.to_arrow()
        with convert_exceptions():
            frame = table.to_pandas(date_as_object=False)
        for index, (column, (_, data_type)) in enumerate(
            zip(table.columns, self.fields, strict=True)
        ):
            if column.null_count and (
                pa.types.is_integer(column.type) or data_type.name == "BOOLEAN"
            ):
                dtype_name = str(column.type).title().replace("Ui", "UI").replace("Bool", "boolean")
                frame.isetitem(
                    index, pandas.api.types.pandas_dtype(dtype_name).__from_arrow__(column)
                )
        return frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        reader = pa.RecordBatchReader.from_batches(self.schema, self.batches())
        return reader.__arrow_c_stream__(requested_schema)

    def close(self) -> None:
        """Free the rows now, rather than when the result is garbage-collected."""
        self._rows = None

    def _repr_html_(self) -> str:
        if self.kind == "text":
            return f"<pre>{html.escape(self.text)}</pre>"
        row_count, edge_rows = self.num_rows, _PREVIEW_EDGE_ROWS
        rows = self._format_cells(0, row_count if row_count <= 2 * edge_rows else edge_rows)
        if row_count > 2 * edge_rows:
            rows += [
                ["…"] * len(self.fields),
                *self._format_cells(row_count - edge_rows, row_count),
            ]
        header = [
            [name for name, _ in self.fields],
            [str(data_type) for _, data_type in self.fields],
        ]
        return f"{render_html_table(header, rows)}<p>{self._format_row_count()}</p>"

    def _to_public_batch(self, batch: Batch) -> pa.RecordBatch:
        with convert_exceptions():
            columns = [to_public(batch[column], column.type) for column in self.columns]
            return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _format_cells(self, start: int, stop: int) -> list[Sequence[str | None]]:
        batch = Batch.concat(list(self.storage_batches(start, stop)), self.columns)
        texts = [cast_array(batch[c], c.type, VARCHAR, self._settings) for c in self.columns]
        cells = [[_truncate_cell(cell) for cell in text.to_pylist()] for text in texts]
        return list(zip(*cells, strict=True))

    def _format_row_count(self) -> str:
        return f"{self.num_rows:,} {'row' if self.num_rows == 1 else 'rows'}"


def render_html_table(header: Iterable[Iterable[str]], rows: Iterable[Iterable[str | None]]) -> str:
    """Cell text is HTML-escaped, and None is rendered as NULL."""

    def render_rows(tag: str, table: Iterable[Iterable[str | None]]) -> str:
        start_tag = f'<{tag} style="white-space: pre-wrap">'
        return "".join(
            f"<tr>{''.join(f'{start_tag}{_escape_cell(cell)}</{tag}>' for cell in row)}</tr>"
            for row in table
        )

    # The classes prevent notebooks from typesetting text between dollar signs.
    body = f"<thead>{render_rows('th', header)}</thead><tbody>{render_rows('td', rows)}</tbody>"
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def _escape_cell(cell: str | None) -> str:
    return "<i>NULL</i>" if cell is None else html.escape(cell)


def _truncate_cell(cell: str | None) -> str | None:
    return f"{cell[:_MAX_CELL_LENGTH]}…" if cell and len(cell) > _MAX_CELL_LENGTH else cell
