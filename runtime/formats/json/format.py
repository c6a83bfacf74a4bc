"""JSON files: objects as rows with a column for each key, or other values as one column."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from itertools import groupby, pairwise
from typing import cast, get_args

import numpy as np
import pyarrow as pa

from mrql.common.records import record
from mrql.planner import types
from mrql.planner.plan import ColumnStatistics, Scan
from mrql.planner.settings import MB, Settings
from mrql.planner.types import Field
from mrql.runtime.casts.type_names import parse_sql_type
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.filesystem.files import File
from mrql.runtime.formats.json import schema_inference
from mrql.runtime.formats.json.records import Framing, Members, Splitter, find_framing
from mrql.runtime.formats.json.schema_inference import JsonSchema
from mrql.runtime.formats.text.blocks import UNBOUNDED, Block
from mrql.runtime.formats.text.decoding import TextDecoder
from mrql.runtime.formats.text.inference import InferredFormat
from mrql.runtime.formats.text.rejects import RejectPolicy
from mrql.runtime.formats.text.splitting import find_line_start, find_split_offsets, read_blocks
from mrql.runtime.formats.text.value_formats import FormatHints
from mrql.runtime.kernels.array_types import Bytes
from mrql.runtime.kernels.json_reading import MALFORMED, MAX_DEPTH, NEW_KEY, NOT_AN_OBJECT, TOO_DEEP
from mrql.runtime.sources.file_source import Chunk, FileRange
from mrql.runtime.sources.options import Options
from mrql.runtime.sources.protocols import Replan
from mrql.runtime.sources.sampling import estimate_statistics
from mrql.runtime.strings.json_values import JsonValues, get_untrimmed_spans

_MAX_COLUMNS = 2000
_MAX_INSPECTED_FILES = 100
_FAILURE_SAMPLE_BYTES = MB // 4
_CONVERSION_FAILED = NEW_KEY
_ERROR_MESSAGES = {
    _CONVERSION_FAILED: "a value is not of its column's type",
    NOT_AN_OBJECT: "the value is not an object",
    MALFORMED: "malformed JSON",
    TOO_DEEP: f"JSON nests over {MAX_DEPTH:,} deep",
}


@record()
class JsonReader:
    decoder: TextDecoder
    rejects: RejectPolicy
    schema: JsonSchema
    keys_as_columns: bool  # Whether each key is a column.
    source_key: str = field(repr=False)

    def read(
        self, ranges: Sequence[FileRange], required_fields: Sequence[Field], context: Context
    ) -> Iterator[Chunk]:
        for framing, group in groupby(ranges, lambda file_range: file_range.detail):
            splitter = Splitter(self.decoder, framing)
            aligned = [
                p._replace(start=find_line_start(self.decoder, p.file, p.start)) for p in group
            ]
            for block in read_blocks(self.decoder, aligned):
                yield self._convert_values(
                    block, splitter.split_block(block), required_fields, context
                )

    def parse_columns(
        self, values: JsonValues, required_fields: Sequence[Field], settings: Settings
    ) -> tuple[list[Array], Bytes]:
        """Return the columns and each value's parse status.

        The list of columns is empty if any status is an error other than `_CONVERSION_FAILED`.
        """
        indices = [
            self.schema.type.field_names.index(name)
            for name, _ in required_fields
            if self.keys_as_columns
        ]
        if self.keys_as_columns and self.schema.declared and self.rejects.skip:
            # Which rows are skipped must not depend on the columns that are used.
            indices += [index for index in range(len(self.schema.keys)) if index not in indices]
        members = Members.from_values(values, self.schema.keys, indices)
        parse_status = members.parse_status
        if (
            is_rejected := parse_status >= (NOT_AN_OBJECT if self.keys_as_columns else MALFORMED)
        ).any():
            return [], parse_status * is_rejected
        if self.keys_as_columns:
            columns, failures = schema_inference.parse_members(
                members, self.schema, indices, settings
            )
        else:
            array, failures = schema_inference.parse_values(values, self.schema, settings)
            columns = [array]
        return columns[: len(required_fields)], failures * np.uint8(_CONVERSION_FAILED)

    def _convert_values(
        self, block: Block, values: JsonValues, required_fields: Sequence[Field], context: Context
    ) -> Chunk:
        rejected: dict[tuple[int, int], str] = {}
        while True:
            columns, parse_status = self.parse_columns(values, required_fields, context.settings)
            if not parse_status.any() or (
                parse_status.max() == _CONVERSION_FAILED and not self.schema.declared
            ):
                break
            rejected |= _get_error_messages(values, parse_status)
            values = values.take(np.flatnonzero(parse_status == 0))
        for span, cause in sorted(rejected.items()):
            self.rejects.reject_row(self.decoder, block, span, cause, context)
        if parse_status.any():
            failed_values = values.take(np.flatnonzero(parse_status))
            step = (
                int((failed_values.stops - failed_values.starts).sum()) // _FAILURE_SAMPLE_BYTES + 1
            )
            raise Replan(
                self.source_key,
                failed_values.take(np.arange(0, len(failed_values.starts), step))
                .to_raw_text()
                .to_pylist(),
            )
        return block.to_chunk(columns, values.starts)


class JsonFormat(InferredFormat):
    reader: JsonReader

    def __init__(self, files: Sequence[File], options: Options, replans: Sequence[Replan]) -> None:
        super().__init__(files, options, replans)
        framing = options.get_choice("format", "auto", "nd", *get_args(Framing))
        self._hints = FormatHints(None, None, *FormatHints.get_datetime_formats(options))
        self._declared_columns = options.get_text_mapping("columns")
        records = options.get_literal("records")
        self._records_option = (
            None if records is None or records.value == "auto" else options.get_flag("records")
        )
        options.get_flag("auto_detect")
        options.reject_unknown()
        if self._declared_columns and not all(
            isinstance(name, str) for name in self._declared_columns
        ):
            raise options.make_value_error("columns", "a struct such as {'id': 'BIGINT'}")
        declared_framing = {"nd": "newline_delimited", "auto": None}.get(framing or "auto", framing)
        trust_extension = len(files) > _MAX_INSPECTED_FILES
        self._framings = {
            f: cast(Framing, declared_framing or find_framing(f, self.decoder, trust_extension))
            for f in files
        }
        self._sample = [to_array([], types.VARCHAR), *self._sample_records()]
        self.infer_schema(self.corrections)

    def get_unsplit_ranges(self) -> Sequence[FileRange]:
        return [
            FileRange(f, 0, UNBOUNDED, f.size, framing) for f, framing in self._framings.items()
        ]

    def update_schema(self, corrections: Sequence[list[str]]) -> None:
        self._sample += [to_array(records, types.VARCHAR) for records in corrections]
        values = get_untrimmed_spans(pa.concat_arrays(self._sample))
        is_object = values.starts_with_any(b"{")
        records = self._records_option is not False and (
            self._records_option or 2 * is_object.sum() > len(is_object)
        )
        if self._declared_columns:
            fields = [
                (str(name), parse_sql_type(type_name))
                for name, type_name in self._declared_columns.items()
            ]
            records = self._records_option is not False
            data_type = types.make_struct_type(fields) if records else fields[0][1]
            schema = schema_inference.build_declared_schema(data_type, self._hints)
        else:
            selected = values.apply_mask(is_object) if records else values
            schema = schema_inference.infer_json_schema(
                selected, self._hints, max_fields=_MAX_COLUMNS
            )
            if records and schema.type.name != "STRUCT":
                records, schema = False, schema_inference.infer_json_schema(values, self._hints)
        keys_as_columns = bool(records)
        self._sample_values = values.take(np.flatnonzero(is_object)) if keys_as_columns else values
        name = str(next(iter(self._declared_columns or ["json"])))
        self.fields = schema.type.fields if keys_as_columns else [Field(name, schema.type)]
        self.reader = JsonReader(
            self.decoder, self.rejects, schema, keys_as_columns, self.source_key
        )

    def get_statistics(self, field: Field) -> ColumnStatistics:
        [sample], _ = self.reader.parse_columns(self._sample_values, [field], Settings())
        return estimate_statistics(sample, self.estimate_row_count())

    def compute_ranges(
        self, files: Sequence[File], scan: Scan, settings: Settings
    ) -> Sequence[FileRange]:
        ranges = []
        for file, split_offsets, size in find_split_offsets(self.decoder, files, settings):
            if (framing := self._framings[file]) != "newline_delimited":
                split_offsets, size = [], size * (len(split_offsets) + 1)
            ranges += [
                FileRange(file, *bounds, size, framing)
                for bounds in pairwise([0, *split_offsets, UNBOUNDED])
            ]
        return ranges

    def _sample_records(self) -> Iterator[Array]:
        splitters: dict[FileRange, Splitter] = {}
        for block in self.sample_blocks(self.get_unsplit_ranges()):
            file_range = block.ranges[0]
            values = splitters.setdefault(
                file_range, Splitter(self.decoder, file_range.detail)
            ).split_block(block)
            parse_status = Members.from_values(values).parse_status
            is_malformed = parse_status >= MALFORMED
            for span, cause in _get_error_messages(values, parse_status * is_malformed).items():
                if not self.rejects.skip:
                    self.rejects.reject_row(self.decoder, block, span, cause, Context(Settings()))
            self.sampled_rows += len(is_malformed)
            self.sampled_bytes += block.consumed
            yield values.take(np.flatnonzero(~is_malformed)).to_raw_text()


def _get_error_messages(values: JsonValues, parse_status: Bytes) -> dict[tuple[int, int], str]:
    indices = np.flatnonzero(parse_status)
    spans = zip(values.starts[indices].tolist(), values.stops[indices].tolist(), strict=True)
    return dict(
        zip(spans, map(_ERROR_MESSAGES.__getitem__, parse_status[indices].tolist()), strict=True)
    )
