"""Writes a result to a stream, in one of the output formats."""

import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TextIO

from mrql.planner.settings import Settings
from mrql.result import Result
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.sinks.encoders import create_text_encoder
from mrql.terminal import tables
from mrql.terminal.styles import Colorizer, escape_controls

_MAX_THREADS = 4


def write_result(
    result: Result, settings: Settings, mode: str | None, out: TextIO, max_rows: int
) -> None:
    is_terminal = out.isatty()
    mode = mode or ("table" if is_terminal else "csv")
    if result.kind == "text":
        print(escape_controls(result.text, allowed="\n"), file=out)
    elif result.kind == "rows" and mode == "table" and is_terminal:
        width = shutil.get_terminal_size().columns
        out.write(tables.render_preview(result, settings, width, max_rows, Colorizer(out)))
    elif result.kind == "rows":
        out.flush()
        for chunk in _encode_chunks(result, settings, mode):
            if is_terminal:
                out.write(escape_controls(str(chunk, "utf-8"), allowed="\n\t"))
            else:
                out.buffer.write(chunk)
    out.flush()


def _encode_chunks(result: Result, settings: Settings, mode: str) -> Iterator[bytes | memoryview]:
    if mode == "table":
        yield from tables.render_full_table(result, settings)
    elif mode == "markdown":
        yield from tables.render_markdown(result, settings)
    else:
        encoder = create_text_encoder(mode, result.fields, settings)
        yield encoder.encode_header()
        batches = ([b[column] for column in result.columns] for b in result.storage_batches())
        # JSON batches are encoded serially, because only the first has no leading comma.
        thread_count = 1 if mode == "json" else min(settings.workers, _MAX_THREADS)
        yield from _encode_in_parallel(encoder.encode, batches, thread_count)
        yield encoder.encode_footer()


def _encode_in_parallel(
    encode: Callable[[list[Array]], memoryview], batches: Iterable[list[Array]], thread_count: int
) -> Iterator[memoryview]:
    """Yield the encoded `batches` in order, at most `thread_count` ahead of the consumer."""
    pending: deque[Future[memoryview]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for batch in batches:
            pending.append(pool.submit(encode, batch))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
