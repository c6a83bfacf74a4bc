"""Infer the schema of CSV files, and split the files into ranges."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pyarrow as pa

from mrql.common.errors import Error, suggest_name
from mrql.planner import types
from mrql.planner.plan import ColumnStatistics, Scan
from mrql.planner.settings import Settings
from mrql.planner.types import Field, deduplicate_names
from mrql.runtime.casts.type_names import parse_sql_type
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.filesystem.files import File
from mrql.runtime.formats.csv.layout import Layout, LayoutOptions, find_layout, starts_with_data
from mrql.runtime.formats.csv.reader import (
    EXACT_SPLITS,
    ConversionFailures,
    CsvRangeDetail,
    CsvReader,
    Extent,
)
from mrql.runtime.formats.text.blocks import UNBOUNDED
from mrql.runtime.formats.text.errors import check_utf8
from mrql.runtime.formats.text.inference import InferredFormat
from mrql.runtime.formats.text.splitting import find_split_offsets
from mrql.runtime.formats.text.value_formats import (
    FormatHints,
    FormatInference,
    ValueFormat,
    infer_value_format,
)
from mrql.runtime.sources.file_source import FileRange
from mrql.runtime.sources.options import Options
from mrql.runtime.sources.protocols import Replan
from mrql.runtime.sources.sampling import estimate_statistics
from mrql.runtime.strings.json_values import get_untrimmed_spans

_EXACT_SPLIT_BYTES = 1 << 18  # Below this size, scanning for exact row starts is cheap.
_MAX_RECENT_LAYOUTS = 16
_LOG = logging.getLogger("mrql")


class CsvFormat(InferredFormat):
    reader: CsvReader

    def __init__(self, files: Sequence[File], options: Options, replans: Sequence[Replan]) -> None:
        super().__init__(files, options, replans)
        columns = options.get_text_mapping("columns") or {}
        self._declared_names = options.get_text_list("names", "column_names") or tuple(
            map(str, columns)
        )
        type_names = columns or options.get_text_mapping("types", "dtypes", "column_types") or {}
        all_text = options.get_flag("all_varchar")
        layout_options = LayoutOptions.from_options(options)._replace(
            min_width=len(self._declared_names)
        )
        self._hints = _get_format_hints(options)
        null_strings = options.get_text_list("nullstr", "null") or ("",)
        options.reject_unknown()
        self.reader = CsvReader(
            self.decoder,
            layout_options.null_padding,
            null_strings,
            self.rejects,
            {},
            self.source_key,
        )
        self._preambles: list[tuple[File, int]] = []
        self._layouts = dict(self._find_layouts(layout_options))
        self._original_names: dict[str, str] = {}
        for layout in dict.fromkeys(self._layouts.values()):
            for name in layout.names:
                self._original_names.setdefault(name.lower(), name)
        self._original_names = self._original_names or {
            name.lower(): name for name in self._declared_names
        }
        self._declared_types = dict.fromkeys(
            self._original_names if all_text else (), types.VARCHAR
        )
        self._declared_types |= {
            self._resolve_column(key): parse_sql_type(type_name)
            for key, type_name in type_names.items()
        }
        self._exact_splits = EXACT_SPLITS in self.corrections
        self._samples: dict[str, list[Array]] = {name: [] for name in self._original_names}
        self._inferences: dict[str, FormatInference] = {}
        self._collect_samples()
        self.infer_schema([c for c in self.corrections if c != EXACT_SPLITS])
        self._resolve_ambiguous_formats()

    def get_statistics(self, field: Field) -> ColumnStatistics:
        name = field.name.lower()
        sample = (
            self.reader.value_formats[name]
            .parse_cells(get_untrimmed_spans(self._concatenate_samples(name)), Settings())
            .array
        )
        return estimate_statistics(sample, self.estimate_row_count())

    def compute_ranges(
        self, files: Sequence[File], scan: Scan, settings: Settings
    ) -> Sequence[FileRange]:
        self._log_warnings([field.name.lower() for field in self.fields], scan)
        ranges: list[FileRange] = []
        nonempty_files = [file for file in files if file in self._layouts]
        for file, split_offsets, size in find_split_offsets(self.decoder, nonempty_files, settings):
            layout = self._layouts[file]
            if not split_offsets:
                ranges.append(
                    FileRange(file, layout.start, UNBOUNDED, size, CsvRangeDetail(layout))
                )
                continue
            split_offsets = [offset for offset in split_offsets if offset > layout.start]
            exact = self._exact_splits or file.size < _EXACT_SPLIT_BYTES
            if exact and split_offsets:
                split_offsets = sorted(
                    set(self.reader.find_row_starts(file, layout, split_offsets)) - {file.size}
                )
            for start, stop in pairwise([layout.start, *split_offsets, UNBOUNDED]):
                detail = CsvRangeDetail(layout, not exact and start > layout.start)
                ranges.append(FileRange(file, start, stop, size, detail))
        return ranges

    def check_diagnostics(self, diagnostics: Sequence[Any]) -> None:
        extents = [diagnostic for diagnostic in diagnostics if isinstance(diagnostic, Extent)]
        if any(
            current.start not in (None, previous.stop) for previous, current in pairwise(extents)
        ):
            raise Replan(self.source_key, EXACT_SPLITS)
        super().check_diagnostics(diagnostics)

    def get_unsplit_ranges(self) -> Sequence[FileRange]:
        return [
            FileRange(f, layout.start, UNBOUNDED, f.size, CsvRangeDetail(layout))
            for f, layout in self._layouts.items()
        ]

    def update_schema(self, corrections: Sequence[ConversionFailures]) -> None:
        for failures in corrections:
            for name, values in failures.items():
                self._samples[name].append(to_array(values, types.VARCHAR))
        self._inferences = self._infer_formats(self._hints)
        inferred_formats = [inference.value_format for inference in self._inferences.values()]
        separators = {
            value_format.decimal_separator
            for value_format in inferred_formats
            if value_format.decimal_separator == "," or value_format.thousands_separator == ","
        }
        if self._hints.decimal_separator is None and len(separators) == 1:
            hinted = self._infer_formats(self._hints._replace(decimal_separator=separators.pop()))
            self._inferences = {
                n: _apply_decimal_separator(g, hinted[n]) for n, g in self._inferences.items()
            }
        value_formats = {
            name: inference.value_format for name, inference in self._inferences.items()
        }
        self.reader = replace(self.reader, value_formats=value_formats)
        self.fields = [
            Field(self._original_names[name], s.type) for name, s in value_formats.items()
        ]

    def _infer_formats(self, hints: FormatHints) -> dict[str, FormatInference]:
        return {
            name: infer_value_format(
                self._concatenate_samples(name), hints, self._declared_types.get(name)
            )
            for name in self._original_names
        }

    def _concatenate_samples(self, name: str) -> Array:
        return pa.concat_arrays(self._samples[name] or [to_array([], types.VARCHAR)])

    def _resolve_ambiguous_formats(self) -> None:
        """Scan all rows: a column is ambiguous only if every row parses in both formats."""
        while not self.sampled_all:
            ambiguous = {
                name: inference.ambiguous_formats
                for name, inference in self._inferences.items()
                if inference.ambiguous_formats
            }
            fields = [Field(name, types.VARCHAR) for name in ambiguous]
            for index in range(2 if ambiguous else 0):
                trial_formats = {name: pair[index] for name, pair in ambiguous.items()}
                reader = replace(
                    self.reader, value_formats=self.reader.value_formats | trial_formats
                )
                if failure := self.find_first_correction(reader, self.get_unsplit_ranges(), fields):
                    self.update_schema([failure[1]])
                    break
            else:
                return

    def _find_layouts(self, layout_options: LayoutOptions) -> Iterator[tuple[File, Layout]]:
        """Yield each non-empty file's layout, reusing a recent one if the file's prefix matches."""
        recent: list[tuple[bytes, Layout]] = []
        first_layout: Layout | None = None
        for file in self.files:
            prefix = self.decoder.read_prefix(
                file, max((len(known_prefix) for known_prefix, _ in recent), default=0) + 256
            )
            layout = next(
                (
                    candidate
                    for known_prefix, candidate in recent
                    if _matches_layout(prefix, known_prefix, candidate)
                ),
                None,
            )
            if layout is None and (detected := find_layout(file, self.decoder, layout_options)):
                layout = self._assign_column_names(detected[0], first_layout)
                self._preambles += [(file, detected[1])] * bool(detected[1])
                # A header-only file does not determine the padding or quoting of other files.
                if (
                    len(known_prefix := self.decoder.read_prefix(file, layout.start + 1))
                    > layout.start
                ):
                    recent = [(known_prefix[: layout.start], layout), *recent[:_MAX_RECENT_LAYOUTS]]
            if layout is not None:
                first_layout = first_layout or layout
                yield file, layout

    def _assign_column_names(self, layout: Layout, first_layout: Layout | None) -> Layout:
        if first_layout and not layout.has_header and len(layout.names) == len(first_layout.names):
            return layout._replace(names=first_layout.names)
        names = deduplicate_names(
            [*self._declared_names, *layout.names[len(self._declared_names) :]]
        )
        return layout._replace(names=tuple(names))

    def _resolve_column(self, key: str | int) -> str:
        names = list(self._original_names)
        if isinstance(key, int) and key < len(names):
            return names[key]
        if isinstance(key, int):
            raise Error(f"there are more types than the {len(names)} columns")
        if key.lower() not in self._original_names:
            hint = suggest_name(key, self._original_names.values())
            raise Error(f'types names "{key}", which is not a column', hint=hint)
        return key.lower()

    def _collect_samples(self) -> None:
        for block in self.sample_blocks(self.get_unsplit_ranges()):
            layout = block.ranges[0].detail.layout
            names = [name.lower() for name in layout.names]
            start = block.consumed
            for rows in self.reader.create_scanner(layout, names).scan_block(
                block, max_malformed=4096
            ):
                check_utf8(self.decoder, block, rows.stop)
                self.sampled_rows += len(rows.starts)
                for name, cells in zip(names, rows.columns, strict=True):
                    self._samples[name].append(
                        self.reader.mask_null_strings(cells, layout, True).to_raw_text()
                    )
            self.sampled_bytes += block.consumed - start

    def _log_warnings(self, names: Sequence[str], scan: Scan) -> None:
        """Warn once about skipped preamble rows, and once about each ambiguous column."""
        if self._preambles:
            (file, row_count), self._preambles = self._preambles[0], []
            count_text = "a title row" if row_count == 1 else f"{row_count} title rows"
            _LOG.warning(
                "%s: left out %s above the header; the option skip overrides this",
                file.name,
                count_text,
            )
        for name in [names[position] for position in scan.positions if position < len(names)]:
            if ambiguous := self._inferences[name].ambiguous_formats:
                self._inferences[name] = self._inferences[name]._replace(ambiguous_formats=())
                _LOG.warning(
                    'column "%s" stays text: %s',
                    self._original_names[name],
                    _describe_ambiguity(ambiguous[0]),
                )


def _get_format_hints(options: Options) -> FormatHints:
    decimal_separator, thousands = (
        options.get_choice("decimal_separator", ".", ","),
        options.get_text("thousands"),
    )
    if thousands and (len(thousands) > 1 or thousands == decimal_separator or thousands.isdigit()):
        raise options.make_value_error(
            "thousands", "one character, other than the decimal separator"
        )
    return FormatHints(decimal_separator, thousands, *FormatHints.get_datetime_formats(options))


def _matches_layout(prefix: bytes, known_prefix: bytes, layout: Layout) -> bool:
    return (
        prefix.startswith(known_prefix) if layout.has_header else starts_with_data(prefix, layout)
    )


def _apply_decimal_separator(unhinted: FormatInference, hinted: FormatInference) -> FormatInference:
    """Choose a column's format, given that another column determines the decimal separator."""
    hinted_format = hinted.value_format
    if (
        unhinted.ambiguous_formats
        and not hinted.ambiguous_formats
        and hinted_format.type.is_numeric
    ):
        return hinted
    if hinted_format.thousands_separator == "." and unhinted.value_format == ValueFormat(
        types.DOUBLE
    ):
        return FormatInference(ValueFormat(types.VARCHAR), (unhinted.value_format, hinted_format))
    return unhinted


def _describe_ambiguity(value_format: ValueFormat) -> str:
    if value_format.type.is_numeric:
        return "its numbers may have thousands or decimals; set decimal_separator = '.' or ','"
    option, time = (
        ("dateformat", "") if value_format.type == types.DATE else ("timestampformat", " %H:%M")
    )
    return f"its dates may be day-first or month-first; set {option}, such as '%d/%m/%Y{time}'"
