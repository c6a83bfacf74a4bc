"""Columns derived from a file's path: its name, and `column=value/` directories."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache
from itertools import compress
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.expressions import Column, Expr, collect_columns, is_volatile
from mrql.planner.settings import Settings
from mrql.planner.types import Field, Type
from mrql.runtime.casts.type_names import parse_sql_type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.filesystem.files import File
from mrql.runtime.sources.manifest import Manifest
from mrql.runtime.sources.options import Options

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_TYPE_PATTERNS = {
    types.BIGINT: re.compile(r"0|-?[1-9][0-9]{0,17}"),
    types.DATE: re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}"),
}


class PathColumn(NamedTuple):
    name: str
    type: Type
    is_filename: bool = False

    def get_values(self, files: Sequence[File]) -> Array:
        """Return the column's value for each of `files`."""
        if self.is_filename:
            return to_array([_escape_surrogates(file.name) for file in files], types.VARCHAR)
        text = to_array(
            [_get_partition_values(file).get(self.name) for file in files], types.VARCHAR
        )
        if self.type == types.VARCHAR:
            return text
        from mrql.runtime.casts import cast_array

        return cast_array(text, types.VARCHAR, self.type, Settings())


def format_partition_directory(column: str, value: str | None) -> str:
    """Return `column=value`, escaped to one path component that parses back to `value`."""
    if value is None:
        encoded = _NULL_PARTITION
    elif value.upper() in (_NULL_PARTITION, "NULL"):
        encoded = f"%{ord(value[0]):02X}{value[1:]}"
    else:
        encoded = quote(value, safe="")
    name = quote(column, safe="")
    return f"{'%2E' + name[1:] if name.startswith('.') else name}={encoded}"


class PathOptions:
    def __init__(self, options: Options, hive_by_default: bool) -> None:
        literal = options.get_literal("filename")
        if literal is not None and literal.type.is_text and literal.value not in ("true", "false"):
            self._filename_column = literal.value
        else:
            self._filename_column = "filename" if options.get_flag("filename") else None
        hive_option = options.get_flag("hive_partitioning")
        self._hive_partitioning = hive_by_default if hive_option is None else hive_option
        self._declared_types = options.get_text_mapping("hive_types") or {}
        self._infer_types = options.get_flag("hive_types_autocast") is not False

    def find_columns(
        self, files: Sequence[File], stored_fields: Sequence[Field | PathColumn]
    ) -> list[PathColumn]:
        """Return the path columns, without partition columns named like one of `stored_fields`."""
        stored_names = {field.name.lower() for field in stored_fields}
        path_columns = [
            c for c in self._find_partition_columns(files) if c.name.lower() not in stored_names
        ]
        if self._filename_column is not None:
            if self._filename_column.lower() in stored_names | {
                column.name.lower() for column in path_columns
            }:
                message = f'the files already have a column "{self._filename_column}"'
                raise Error(message, hint="choose another name: filename = 'source_file'")
            path_columns.append(PathColumn(self._filename_column, types.VARCHAR, is_filename=True))
        return path_columns

    def _find_partition_columns(self, files: Sequence[File]) -> list[PathColumn]:
        if not self._hive_partitioning:
            return []
        partitions = [_get_partition_values(file) for file in files if "=" in file.name]
        names = sorted({name for partition in partitions for name in partition})
        for name in self._declared_types:
            if name not in names:
                raise Error(f'hive_types names "{name}", which is not a partition column')
        declared = (
            _read_manifest_types(files[0]) if names and self._infer_types else {}
        ) | self._declared_types
        return [
            PathColumn(name, parse_sql_type(declared[name]))
            if name in declared
            else PathColumn(
                name, self._infer_type({partition.get(name) for partition in partitions})
            )
            for name in names
        ]

    def _infer_type(self, values: set[str | None]) -> Type:
        non_null = [value for value in values if value is not None]
        for data_type, pattern in _TYPE_PATTERNS.items() if self._infer_types and non_null else ():
            if all(map(pattern.fullmatch, non_null)) and (
                data_type != types.DATE or _are_dates(non_null)
            ):
                return data_type
        return types.VARCHAR


def prune_files(
    files: Sequence[File],
    columns: Mapping[Column, PathColumn],
    hints: Sequence[Expr],
    settings: Settings,
) -> Sequence[File]:
    """Return the `files` that satisfy every non-volatile hint on path `columns` alone."""
    path_hints = [
        h for h in hints if columns and collect_columns(h) <= set(columns) and not is_volatile(h)
    ]
    if not path_hints:
        return files
    from mrql.runtime.expressions.evaluator import evaluate

    batch = Batch(
        {column: field.get_values(files) for column, field in columns.items()}, len(files)
    )
    mask = np.ones(len(files), np.bool_)
    for hint in path_hints:
        try:
            mask &= arrays.get_true_mask(evaluate(hint, batch, Context(settings)))
        except Error:  # Another predicate may filter out the rows of the failing file.
            continue
    return list(compress(files, mask))


def _escape_surrogates(name: str) -> str:
    """Backslash-escape the surrogates of a path that is not valid UTF-8."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def _read_manifest_types(file: File) -> dict[str, str]:
    """Return the partition column types in the manifest at the root of `file`'s partitions."""
    parts = file.path.split("/")
    while len(parts) > 1 and "=" in parts[-2]:
        parts.pop()
    return Manifest.read("/".join(parts[:-1])).types


def _get_partition_values(file: File) -> Mapping[str, str | None]:
    return _parse_partition_path(file.name.rpartition("/")[0])


@lru_cache(4096)
def _parse_partition_path(directory: str) -> Mapping[str, str | None]:
    pairs = [
        part.split("=") for part in _escape_surrogates(directory).split("/") if part.count("=") == 1
    ]
    return {
        unquote(name): None if value in (_NULL_PARTITION, "NULL") else unquote(value)
        for name, value in pairs
        if name
    }


def _are_dates(values: Sequence[str]) -> bool:
    try:
        return all(map(date.fromisoformat, values))
    except ValueError:
        return False
