"""The target of a COPY. Tasks stage files; the coordinator publishes those of accepted attempts."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from mrql.common.errors import Error, Span, suggest_name
from mrql.common.records import record
from mrql.planner import types
from mrql.planner.expressions import Literal
from mrql.planner.settings import Settings
from mrql.planner.types import Field
from mrql.runtime.casts.type_names import format_sql_type
from mrql.runtime.filesystem.files import is_hidden, is_remote, resolve_filesystem, to_absolute_path
from mrql.runtime.filesystem.path_patterns import matches_glob
from mrql.runtime.sinks.directory_commit import OutputDirectory, OverwriteMode
from mrql.runtime.sinks.staging import StagingLock, can_swap, get_staging_directory, move_file
from mrql.runtime.sinks.writers import ColumnBatches, FileWriter
from mrql.runtime.sources.options import Options

STAGED_FIELDS = (
    Field("name", types.VARCHAR),
    Field("partition", types.VARCHAR),
    Field("part", types.BIGINT),
    Field("rows", types.BIGINT),
)


class StagedFile(NamedTuple):
    name: str
    partition: str  # Its directories, each with a trailing slash.
    part: int
    row_count: int


@record()
class CopyTarget:
    label: str
    path: str  # With symbolic links resolved, and no trailing slash.
    staging_directory: str
    writer: FileWriter
    is_directory: bool
    overwrite: OverwriteMode
    partition_by: dict[int, Field]  # By position among the query's columns.
    lock: StagingLock

    @property
    def single_file(self) -> bool:
        return not (self.is_directory or (self.writer.can_concatenate and not is_remote(self.path)))

    @contextmanager
    def open_staging(self, inputs: Iterable[str]) -> Iterator[None]:
        """Validate the target, and lock it against other writers while tasks stage files."""
        with ExitStack() as stack:
            with self.translate_write_errors():
                self._check_path_type()
                self._check_overlap(inputs)
                stack.enter_context(self.lock.acquire())
                if self.is_directory:
                    directory = OutputDirectory(self.path, self.label, self.overwrite)
                    directory.check_layout(self.partition_types)
                    directory.find_replaced_files([])
            yield

    def stage_file(self, batches: ColumnBatches, settings: Settings, part: int) -> str:
        """Write one file to the staging directory, and return its unique name."""
        filesystem, directory = resolve_filesystem(self.staging_directory)
        name = uuid.uuid4().hex
        with (
            self.translate_write_errors(),
            filesystem.open_output_stream(f"{directory}/{name}") as sink,
        ):
            self.writer.write(sink, batches, settings, header=self.is_directory or part == 0)
        return name

    @property
    def partition_types(self) -> dict[str, str]:
        return {name: format_sql_type(data_type) for name, data_type in self.partition_by.values()}

    @contextmanager
    def translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, NotImplementedError) as error:
            code = getattr(error, "errno", None)
            cause = os.strerror(code) if code else error
            raise Error(f"cannot write {self.label}: {cause}") from None

    def _check_path_type(self) -> None:
        if is_remote(self.path) or not os.path.exists(self.path):
            return
        if os.path.isdir(self.path) and not self.is_directory:
            hint = "end the path with / to write into it"
            raise Error(f"{self.label} is a directory", hint=hint)
        if not (os.path.isdir if self.is_directory else os.path.isfile)(self.path):
            expected = "directory" if self.is_directory else "regular file"
            raise Error(f"{self.label} is not a {expected}")

    def _check_overlap(self, inputs: Iterable[str]) -> None:
        """Raise if `inputs` include the output, now or when the same query runs again."""
        output_parts = self.path.split("/")
        output_file_parts = (
            [*output_parts, f"part-00000{self.writer.extension}"]
            if self.is_directory
            else output_parts
        )
        for path in inputs:
            parts = _resolve_path(path).split("/")
            contains_input = parts[: len(output_parts)] == output_parts
            is_inside_input = output_parts[: len(parts)] == parts and not any(
                map(is_hidden, output_parts[len(parts) :])
            )
            if contains_input or is_inside_input or matches_glob(parts, output_file_parts):
                raise Error(f"the output {self.label} overlaps the input {path}")

    def publish(self, rows: Iterable[Sequence[Any]]) -> int:
        """Publish the staged files that `rows` describe, and return their total row count."""
        files = [StagedFile(*row) for row in rows]
        with self.translate_write_errors():
            if not self.partition_by and not (files and (self.is_directory or files[0].part == 0)):
                files.insert(0, StagedFile(self.stage_file([], Settings(), 0), "", 0, 0))
            self.lock.check_ownership()
            if self.is_directory:
                self._publish_directory(files)
            else:
                self._publish_file([f"{self.staging_directory}/{file.name}" for file in files])
        return sum(file.row_count for file in files)

    def _publish_directory(self, files: Sequence[StagedFile]) -> None:
        digit_count = max(len(str(max((file.part for file in files), default=0))), 5)
        staged_paths = {
            f"{partition}part-{part:0{digit_count}}{self.writer.extension}": (
                f"{self.staging_directory}/{name}"
            )
            for name, partition, part, _ in files
        }
        directory = OutputDirectory(self.path, self.label, self.overwrite)
        directory.publish(staged_paths, self.partition_types, self.staging_directory)

    def _publish_file(self, parts: Sequence[str]) -> None:
        if len(parts) > 1:
            self.writer.concatenate_files(parts)
        move_file(parts[0], self.path)


def open_target(
    path: str, options: Mapping[str, Literal], fields: Sequence[Field], span: Span | None = None
) -> CopyTarget:
    """Validate the options of a COPY and return its target, without writing anything."""
    try:
        return _open_target(path, Options("COPY", options), fields)
    except Error as error:
        raise Error(error.message, span, error.hint) from None


def _open_target(path: str, options: Options, fields: Sequence[Field]) -> CopyTarget:
    if not path:
        raise Error("the path to write is empty")
    partition_by = _resolve_partition_columns(options.get_text_list("partition_by") or (), fields)
    is_directory = path.endswith("/") or bool(partition_by)
    stored_fields = [field for position, field in enumerate(fields) if position not in partition_by]
    if options.get_flag("write_partition_columns"):
        stored_fields = list(fields)
    if not stored_fields:
        raise Error("PARTITION_BY leaves no column to write", hint="add WRITE_PARTITION_COLUMNS")
    writer = FileWriter.from_options(
        path.rstrip("/") + "/" if is_directory else path, options, stored_fields
    )
    overwrite = _parse_overwrite_mode(options, bool(partition_by))
    options.reject_unknown()
    resolved_path = _resolve_path(to_absolute_path(path))
    staging_directory = get_staging_directory(
        resolved_path, inside=is_directory and not can_swap(resolved_path)
    )
    lock = StagingLock(staging_directory, path)
    return CopyTarget(
        path, resolved_path, staging_directory, writer, is_directory, overwrite, partition_by, lock
    )


def _parse_overwrite_mode(options: Options, is_partitioned: bool) -> OverwriteMode:
    overwrite_all, overwrite_partitions = (
        options.get_flag("overwrite"),
        options.get_flag("overwrite_partitions"),
    )
    if overwrite_partitions and (overwrite_all or not is_partitioned):
        raise Error("OVERWRITE_PARTITIONS goes with PARTITION_BY, and without OVERWRITE")
    return "everything" if overwrite_all else "partitions" if overwrite_partitions else "nothing"


def _resolve_partition_columns(names: Sequence[str], fields: Sequence[Field]) -> dict[int, Field]:
    column_names = [field.name.lower() for field in fields]
    columns = {}
    for name in names:
        if column_names.count(name.lower()) != 1:
            hint = suggest_name(name, [field.name for field in fields])
            raise Error(f'PARTITION_BY needs the query to have one column "{name}"', hint=hint)
        field = columns[column_names.index(name.lower())] = fields[column_names.index(name.lower())]
        if field.type.is_nested:
            raise Error(f'cannot partition by "{name}", which is a {field.type}')
    return columns


def _resolve_path(path: str) -> str:
    return path.rstrip("/") if is_remote(path) else os.path.realpath(path)
