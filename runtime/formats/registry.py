"""The table functions, and format detection by file extension."""

import logging
import os
from collections.abc import Mapping, Sequence

from mrql.common.errors import Error, Span
from mrql.planner import types
from mrql.planner.expressions import Literal
from mrql.planner.settings import Settings
from mrql.planner.types import Field
from mrql.runtime.filesystem.files import File, detect_format, to_absolute_path
from mrql.runtime.filesystem.path_patterns import find_files
from mrql.runtime.sources.file_source import FileSource, Format
from mrql.runtime.sources.hive_partitioning import PathColumn, PathOptions
from mrql.runtime.sources.options import Options, get_literal_items
from mrql.runtime.sources.protocols import CheckedSource, Replan
from mrql.runtime.sources.series import open_series

_FORMATS_BY_FUNCTION = {
    "read_parquet": "parquet",
    "parquet_scan": "parquet",
    "read_arrow": "arrow",
    "read_csv": "csv",
    "read_csv_auto": "csv",
    "read_json": "json",
    "read_json_auto": "json",
    "read_ndjson": "json",
    "read_ndjson_auto": "json",
    "read_text": "text",
    "read_lines": "lines",
}
_SERIES_FUNCTIONS = ("range", "generate_series")
TABLE_FUNCTIONS = (*_FORMATS_BY_FUNCTION, *_SERIES_FUNCTIONS)


def open_source(
    function: str | None,
    arguments: Sequence[Literal],
    options: Mapping[str, Literal],
    settings: Settings,
    span: Span | None = None,
    replans: Sequence[Replan] = (),
) -> CheckedSource | None:
    """See `Catalog.open`. `replans` holds every `Replan` that the statement has raised."""
    if function is not None and function not in TABLE_FUNCTIONS:
        return None
    source_options = Options(function or "a path", options)
    try:
        if function in _SERIES_FUNCTIONS:
            source_options.reject_unknown()
            return open_series(function, arguments, settings)
        return _open_files(function, arguments, source_options, replans)
    except Error as error:
        raise Error(error.message, span, error.hint) from None


def _open_files(
    function: str | None, arguments: Sequence[Literal], options: Options, replans: Sequence[Replan]
) -> FileSource:
    patterns = get_literal_items(arguments[0]) if len(arguments) == 1 else ()
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise Error(f"{function} takes a path or a list of paths, then options by name")
    files = [file for pattern in patterns for file in find_files(pattern)]
    if function not in ("read_text", "read_lines") and os.path.isdir(patterns[0]):
        files = list(_select_data_files(files))
    format_name = _FORMATS_BY_FUNCTION[function] if function else _detect_common_format(files)
    is_text = format_name in ("text", "lines")
    path_options = PathOptions(options, hive_by_default=not is_text)
    options.get_flag("union_by_name")  # Columns always match by name.
    file_format = _open_format(format_name, files, options, replans)
    options.reject_unknown()
    leading_columns = [PathColumn("filename", types.VARCHAR, is_filename=True)] if is_text else []
    columns: list[Field | PathColumn] = [*leading_columns, *file_format.fields]
    columns += path_options.find_columns(files, columns)
    if not columns:
        raise Error(f"{files[0].name} has no columns")
    label = patterns[0] if len(patterns) == 1 else f"{patterns[0]} and {len(patterns) - 1} more"
    return FileSource(
        label, [to_absolute_path(pattern) for pattern in patterns], file_format, columns
    )


def _select_data_files(files: Sequence[File]) -> Sequence[File]:
    """Drop non-tabular files, such as a README, with a warning, unless no other file remains."""
    data_files = [file for file in files if detect_format(file.path) not in (None, "lines")]
    if data_files and (skipped_count := len(files) - len(data_files)):
        first_skipped = next(
            file.name for file in files if detect_format(file.path) in (None, "lines")
        )
        suffix = f" and {skipped_count - 1:,} more" if skipped_count > 1 else ""
        logging.getLogger("mrql").warning(
            "skipped %s%s: not a tabular format", first_skipped, suffix
        )
    return data_files or files


def _detect_common_format(files: Sequence[File]) -> str:
    first_file_by_format: dict[str, str] = {}
    for file in files:
        if (format_name := detect_format(file.path)) is None:
            hint = "use read_csv, read_json, read_parquet, read_arrow, read_lines or read_text"
            raise Error(f"cannot detect the format of {file.name} from its extension", hint=hint)
        first_file_by_format.setdefault(
            {"tsv": "csv", "jsonl": "json"}.get(format_name, format_name), file.name
        )
    if len(first_file_by_format) > 1:
        first, second, *_ = first_file_by_format.values()
        hint = "choose one format with a glob, such as 'directory/**/*.csv'"
        raise Error(f"{first} and {second} are of different formats", hint=hint)
    return next(iter(first_file_by_format))


def _open_format(
    format_name: str, files: Sequence[File], options: Options, replans: Sequence[Replan]
) -> Format:
    match format_name:
        case "parquet":
            from mrql.runtime.formats.parquet.format import ParquetFormat

            return ParquetFormat(files, options)
        case "arrow":
            from mrql.runtime.formats.arrow_ipc import IpcFormat

            return IpcFormat(files, options)
        case "csv":
            from mrql.runtime.formats.csv.format import CsvFormat

            return CsvFormat(files, options, replans)
        case "json":
            from mrql.runtime.formats.json.format import JsonFormat

            return JsonFormat(files, options, replans)
        case _:
            from mrql.runtime.formats.text.lines import LineFormat, TextFileFormat

            return (LineFormat if format_name == "lines" else TextFileFormat)(files, options)
