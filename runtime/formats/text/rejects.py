"""Malformed rows fail the query or, with ignore_errors or rejects_file, are counted and skipped."""

import csv
import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

from mrql.common.errors import Error
from mrql.runtime.columnar.context import Context
from mrql.runtime.filesystem.files import File, is_remote, to_absolute_path
from mrql.runtime.formats.text.blocks import Block
from mrql.runtime.formats.text.decoding import TextDecoder
from mrql.runtime.formats.text.errors import find_line_numbers, make_line_error
from mrql.runtime.sources.options import Options

_HEADER = ("file", "line", "cause", "text")


class RejectedRow(NamedTuple):
    file: File
    position: int
    cause: str
    text: str


class RejectPolicy(NamedTuple):
    skip: bool
    path: str | None  # The output file for skipped rows.

    @classmethod
    def from_options(cls, options: Options) -> RejectPolicy:
        path = options.get_text("rejects_file")
        if path is not None and (not path or is_remote(path)):
            raise options.make_value_error("rejects_file", "a local path")
        return cls(bool(options.get_flag("ignore_errors") or path), path and to_absolute_path(path))

    def reject_row(
        self,
        decoder: TextDecoder,
        block: Block,
        span: tuple[int, int],
        cause: str,
        context: Context,
    ) -> None:
        file_range, position = block.locate_position(span[0])
        if not self.skip:
            hint = "ignore_errors = true skips such rows"
            raise make_line_error(decoder, file_range.file, position, cause, hint)
        context.counters["rows_skipped"] += 1
        if (
            self.path is None
            and context.scan_diagnostics
            and isinstance(context.scan_diagnostics[-1], int)
        ):
            context.scan_diagnostics[-1] += 1
            return
        row = block.data[slice(*span)].tobytes().decode(errors="backslashreplace").rstrip("\r\n")
        context.scan_diagnostics.append(RejectedRow(file_range.file, position, cause, row))
        if self.path is None:
            context.scan_diagnostics.append(0)  # Counts the subsequent rejected rows.

    def report_rejected_rows(self, decoder: TextDecoder, diagnostics: Sequence[object]) -> None:
        rejected = [diagnostic for diagnostic in diagnostics if isinstance(diagnostic, RejectedRow)]
        if self.path is not None:
            _write_rejects_file(self.path, decoder, rejected)
        if rejected:
            row_count = len(rejected) + sum(f for f in diagnostics if isinstance(f, int))
            first_message = make_line_error(decoder, *rejected[0][:3]).message
            count_text = "1 malformed row" if row_count == 1 else f"{row_count:,} malformed rows"
            logging.getLogger("mrql").warning(
                "skipped %s; the first: %s", count_text, first_message
            )


def _write_rejects_file(path: str, decoder: TextDecoder, rejected: Sequence[RejectedRow]) -> None:
    """Write `rejected` to `path` as CSV. Raise if `path` is non-empty and not a rejects file."""
    positions: dict[File, list[int]] = {}
    for row in rejected:
        positions.setdefault(row.file, []).append(row.position)
    line_numbers = {
        file: dict(
            zip(
                sorted(file_positions),
                find_line_numbers(decoder, file, sorted(file_positions)),
                strict=True,
            )
        )
        for file, file_positions in positions.items()
    }
    try:
        if os.path.exists(path) and os.path.getsize(path):
            with open(path, "rb") as existing:
                if existing.readline(100).rstrip() != ",".join(_HEADER).encode():
                    raise Error(f"rejects_file would replace {path}, which is not a rejects file")
        with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as out:
            rows = [
                (r.file.name, line_numbers[r.file][r.position], r.cause, r.text) for r in rejected
            ]
            csv.writer(out, lineterminator="\n").writerows([_HEADER, *rows])
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
