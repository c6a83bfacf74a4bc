"""Displays a progress bar for each stage, once a statement has run for a second."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mrql.runtime.kernels.jit import get_last_compile_time
from mrql.runtime.scheduling.stats import QueryStats, StageRecord

if TYPE_CHECKING:
    from rich.console import RenderableType

type QueryGetter = Callable[[], Sequence[QueryStats]]

_DELAY_SECONDS = 1.0
_MAX_BARS = 8


@contextmanager
def display_progress(get_queries: QueryGetter) -> Iterator[None]:
    """Render from a background thread, as the caller's may run a task. Erase the bars on exit."""
    finished = threading.Event()
    thread = threading.Thread(
        target=_run_refresh_loop, args=(get_queries, finished, time.time()), daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _run_refresh_loop(
    get_queries: QueryGetter, finished: threading.Event, start_time: float
) -> None:
    if finished.wait(_DELAY_SECONDS):
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while not finished.is_set():
            live.update(
                _render_bars(get_queries(), is_compiling=get_last_compile_time() > start_time),
                refresh=True,
            )
            finished.wait(0.2)


def _render_bars(queries: Sequence[QueryStats], is_compiling: bool) -> RenderableType:
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    metric_columns = (Column(justify="right", no_wrap=True) for _ in range(5))
    grid = Table.grid(Column(no_wrap=True), Column(), *metric_columns, padding=(0, 2))
    for query in queries[-1:]:
        started = [stage for stage in tuple(query.stages) if stage.start is not None]
        running_last = sorted(started, key=lambda stage: stage.end is None)
        for stage in sorted(running_last[-_MAX_BARS:], key=lambda stage: stage.number):
            bar = ProgressBar(max(stage.tasks, 1), stage.tasks_done, width=16)
            grid.add_row(f"Stage {stage.number}", bar, *format_stage_metrics(stage, query.seconds))
    note = Text("Compiling kernels for their first use. Later runs start at once.", style="dim")
    return Group(grid, note) if is_compiling else grid


def format_stage_metrics(stage: StageRecord, now: float) -> list[str]:
    """Format the task count, row count, throughput, elapsed or remaining time, and retries."""
    seconds = max((now if stage.end is None else stage.end) - (stage.start or 0.0), 1e-3)
    row_count, retry_count = stage.counters["rows_in"], stage.counters["tasks_retried"]
    # Tasks reused from a checkpoint are excluded from the estimate of the remaining time.
    executed_count = stage.tasks_done - stage.counters["tasks_reused"]
    if stage.end is None and executed_count > 0:
        timing = (
            f"{_format_duration(seconds * (stage.tasks - stage.tasks_done) / executed_count)} left"
        )
    else:
        timing = _format_duration(seconds)
    return [
        f"{stage.tasks_done}/{stage.tasks}",
        f"{_format_count(row_count)} rows",
        f"{_format_count(row_count / seconds)}/s",
        timing,
        f"{retry_count} retried" if retry_count else "",
    ]


def _format_count(count: float) -> str:
    for factor, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= factor:
            return f"{count / factor:.1f}{unit}"
    return f"{count:.0f}"


def _format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
