"""Write one output file in any format."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.common.records import record
from mrql.planner import types
from mrql.planner.settings import MB, Settings
from mrql.planner.types import Field, Type, deduplicate_names
from mrql.runtime.casts import cast_array
from mrql.runtime.casts.arrow_conversion import to_public, to_public_schema
from mrql.runtime.casts.type_names import TYPES_KEY, format_sql_type
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.filesystem.files import CODECS, detect_codec, detect_format
from mrql.runtime.formats.parquet.concatenation import concatenate_parquet_files
from mrql.runtime.sinks.encoders import CsvDialect, create_text_encoder
from mrql.runtime.sources.options import Options

_TEXT_FORMATS = ("csv", "tsv", "json", "jsonl")
_COMPRESSIONS = {
    "parquet": ("snappy", "zstd", "gzip", "lz4", "brotli"),
    "arrow": ("zstd", "lz4"),
} | dict.fromkeys(_TEXT_FORMATS, ("gzip", "zstd", "bz2"))
_SAMPLE_ROWS = 4096

ColumnBatches = Iterable[Sequence[Array]]


@record()
class FileWriter:
    format: str
    fields: tuple[Field, ...]
    compression: str | None = None
    dialect: CsvDialect | None = None
    row_group_size: int = 1 << 17

    @classmethod
    def from_options(cls, path: str, options: Options, fields: Sequence[Field]) -> FileWriter:
        format = _resolve_format(path, options)
        names = deduplicate_names(name for name, _ in fields)
        writer = cls(
            format, tuple(map(Field, names, [data_type for _, data_type in fields], strict=True))
        )
        compression = options.get_choice(
            "compression", "none", "uncompressed", *_COMPRESSIONS[format]
        )
        if format not in _TEXT_FORMATS and detect_codec(path):
            raise Error(
                f"{format} files are compressed internally", hint="use the COMPRESSION option"
            )
        compression = compression or ("snappy" if format == "parquet" else detect_codec(path))
        if compression in _COMPRESSIONS[format]:
            writer = replace(writer, compression=compression)
        if format == "parquet" and (
            row_group_size := options.get_integer("row_group_size", minimum=1)
        ):
            writer = replace(writer, row_group_size=row_group_size)
        if format in ("csv", "tsv"):
            writer = replace(writer, dialect=_parse_dialect(format, options, names))
        as_stream = format == "arrow" and path.endswith(".arrows")
        return replace(writer, format="arrows") if as_stream else writer

    @property
    def extension(self) -> str:
        suffixes = [suffix for suffix, codec in CODECS.items() if codec == self.compression]
        return f".{self.format}{suffixes[0] if suffixes and self.format in _TEXT_FORMATS else ''}"

    @property
    def can_concatenate(self) -> bool:
        return self.format in ("csv", "tsv", "jsonl", "parquet")

    def concatenate_files(self, paths: Sequence[str]) -> None:
        """Append the local files `paths[1:]` to `paths[0]`, the only one that has a header."""
        if self.format == "parquet":
            concatenate_parquet_files(paths)
            return
        for path in paths[1:]:
            with open(paths[0], "ab") as destination, open(path, "rb") as part:
                shutil.copyfileobj(part, destination, MB)
            os.remove(path)

    def write(
        self, sink: pa.NativeFile, batches: ColumnBatches, settings: Settings, header: bool
    ) -> None:
        if self.format == "parquet":
            return self._write_parquet(sink, batches, settings)
        if self.format not in _TEXT_FORMATS:
            return self._write_arrow(sink, batches)
        encoder = create_text_encoder(self.format, self.fields, settings, self.dialect)
        with pa.CompressedOutputStream(sink, self.compression) if self.compression else sink as out:
            out.write(encoder.encode_header() if header else b"")
            for columns in batches:
                out.write(encoder.encode(columns))
            out.write(encoder.encode_footer())
        return None

    def _write_arrow(self, sink: pa.NativeFile, batches: ColumnBatches) -> None:
        schema = to_public_schema(self.fields)
        options = pa.ipc.IpcWriteOptions(compression=self.compression, use_threads=False)
        create_writer = pa.ipc.new_file if self.format == "arrow" else pa.ipc.new_stream
        with create_writer(sink, schema, options=options) as writer:
            for columns in batches:
                public_columns = list(
                    map(
                        to_public, columns, [data_type for _, data_type in self.fields], strict=True
                    )
                )
                writer.write_batch(pa.RecordBatch.from_arrays(public_columns, schema=schema))

    def _write_parquet(
        self, sink: pa.NativeFile, column_batches: ColumnBatches, settings: Settings
    ) -> None:
        import pyarrow.parquet as pq

        stored_fields = [
            Field(name, _to_parquet_type(data_type)) for name, data_type in self.fields
        ]
        schema = to_public_schema(stored_fields)
        batches = (
            pa.RecordBatch.from_arrays(
                [
                    to_public(
                        cast_array(column, source_field.type, field.type, settings), field.type
                    )
                    for column, source_field, field in zip(
                        columns, self.fields, stored_fields, strict=True
                    )
                ],
                schema=schema,
            )
            for columns in column_batches
        )
        groups = _split_row_groups(
            batches, self.row_group_size, min(64 * MB, settings.task_memory // 4)
        )
        first_group = next(groups, None)
        with pq.ParquetWriter(
            sink,
            schema,
            compression=self.compression or "none",
            use_dictionary=first_group is not None and _select_dictionary_columns(first_group),
            data_page_version="1.0",
            store_decimal_as_integer=True,
            store_schema=False,
            write_batch_size=8192,
        ) as writer:
            for group in chain([] if first_group is None else [first_group], groups):
                writer.write_table(group, self.row_group_size)
            if original_types := {
                f.name: format_sql_type(f.type) for f in self.fields if f not in stored_fields
            }:
                writer.add_key_value_metadata({TYPES_KEY: json.dumps(original_types)})


def _resolve_format(path: str, options: Options) -> str:
    """As in DuckDB, JSON output has one object per line unless the ARRAY option is true."""
    format_option = options.get_choice("format", "parquet", "arrow", "ndjson", *_TEXT_FORMATS)
    format = "jsonl" if format_option == "ndjson" else format_option or detect_format(path)
    if format is None or format == "lines":
        if path.endswith("/"):
            hint = "add (FORMAT parquet), or csv, json, arrow"
            raise Error("a directory needs a format", hint=hint)
        return "csv"
    if format in ("json", "jsonl"):
        return "json" if options.get_flag("array") else "jsonl"
    return "tsv" if format == "csv" and detect_format(path) == "tsv" else format


def _parse_dialect(format: str, options: Options, names: Sequence[str]) -> CsvDialect:
    quote = options.get_character("quote") or '"'
    delimiter = options.get_delimiter(quote) or ("\t" if format == "tsv" else ",")
    names_by_key = {name.lower(): name for name in names}
    quoted_names = [name.lower() for name in options.get_text_list("force_quote") or ()]
    if not set(quoted_names) <= {"*", *names_by_key}:
        raise options.make_value_error("force_quote", "columns of the query, or '*'")
    return CsvDialect(
        delimiter,
        options.get_flag("header") is not False,
        quote,
        options.get_character("escape") or quote,
        options.get_text("nullstr", "null") or "",
        tuple(
            name for key, name in names_by_key.items() if key in quoted_names or "*" in quoted_names
        ),
    )


def _to_parquet_type(data_type: Type) -> Type:
    if data_type.is_nested:
        return replace(data_type, children=tuple(map(_to_parquet_type, data_type.children)))
    if data_type == types.HUGEINT:
        return types.make_decimal_type(types.MAX_PRECISION, 0)
    return types.VARCHAR if data_type in (types.INTERVAL, types.JSON) else data_type


def _split_row_groups(
    batches: Iterable[pa.RecordBatch], max_rows: int, max_bytes: int
) -> Iterator[pa.Table]:
    pending: list[pa.RecordBatch] = []
    pending_rows = pending_bytes = 0
    for batch in batches:
        while batch.num_rows:
            pending.append(batch[: max_rows - pending_rows])
            batch = batch[pending[-1].num_rows :]
            pending_rows += pending[-1].num_rows
            pending_bytes += pending[-1].nbytes
            if pending_rows == max_rows or pending_bytes >= max_bytes:
                yield pa.Table.from_batches(pending)
                pending, pending_rows, pending_bytes = [], 0, 0
    if pending:
        yield pa.Table.from_batches(pending)


def _select_dictionary_columns(table: pa.Table) -> list[str]:
    """Omit high-cardinality columns, whose dictionary would overflow in every row group."""
    sample = table.slice(0, _SAMPLE_ROWS)
    return [
        f"{name}.list.element" if column.type.num_fields else name
        for name, column in zip(sample.column_names, sample.columns, strict=True)
        if column.type.num_fields or len(pc.unique(column)) <= 0.8 * len(column)
    ]
