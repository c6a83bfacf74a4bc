"""A self-contained HTML report of a run: its stages, task timeline and partition sizes."""

import html
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from string import Template

from mrql.planner.settings import format_size
from mrql.runtime.scheduling.stats import AttemptRecord, QueryStats, StageRecord

_HUE_COUNT = 6
_NODE_WIDTH, _NODE_HEIGHT, _COLUMN_STEP, _ROW_STEP = 128, 42, 172, 54
_TIMELINE_WIDTH, _LABEL_WIDTH, _WORKER_ROW_HEIGHT = 1040, 84, 26
_CHART_WIDTH, _CHART_HEIGHT = 240, 56
_MAX_LISTED_FAILURES = 20


class Html(str):
    """Trusted markup. `_render_tag` escapes any other string."""


def render_report(queries: Sequence[QueryStats]) -> str:
    template = Template(Path(__file__).with_suffix(".html").read_text("utf-8"))
    return template.substitute(
        queries="\n".join(map(_render_query, queries, range(len(queries)), strict=True))
    )


def _render_tag(name: str, *children: str, **attributes: str | float) -> Html:
    """Render an element, as in `_render_tag("p", text, class_="key")`."""
    attribute_text = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_format_attribute(value)}"'
        for key, value in attributes.items()
    )
    content = "".join(
        child if isinstance(child, Html) else html.escape(child) for child in children
    )
    return Html(f"<{name}{attribute_text}>{content}</{name}>")


def _format_attribute(value: str | float) -> str:
    return html.escape(value) if isinstance(value, str) else f"{value:.6g}"


def _get_hue_class(stage: StageRecord) -> str:
    return f"hue{stage.number % _HUE_COUNT}"


def _render_query(query: QueryStats, query_index: int) -> Html:
    counters = query.counters
    totals = {
        "Time": _format_seconds(query.seconds),
        "Stages": f"{len(query.stages):,}",
        "Tasks run": f"{counters['tasks_run']:,}",
        "Reused": f"{counters['tasks_reused']:,}",
        "Retried": f"{counters['tasks_retried']:,}",
        "Backed up": f"{counters['tasks_backed_up']:,}",
        "Spilled": format_size(counters["bytes_spilled"]),
    }
    return _render_tag(
        "article",
        _render_tag("h1", f"Query {query_index + 1}" if query_index else "mrql report"),
        _render_tag("pre", query.sql, class_="sql"),
        _render_metrics(totals),
        _render_tag("h2", "Stage graph"),
        _render_tag("div", _render_stage_graph(query.stages, query_index), class_="scroll"),
        _render_tag("h2", "Tasks by worker"),
        _render_timeline(query),
        _render_tag(
            "p",
            "Each bar is an attempt, in the colour of its stage. ",
            _render_tag("b", "Red"),
            ": failed or lost. Dashed: a backup. Pale: discarded. Point at one for details.",
            class_="key",
        ),
        *_render_failures(query.stages),
        _render_tag("h2", "Stages"),
        *(_render_stage(stage, query_index) for stage in query.stages),
    )


def _render_metrics(metrics: dict[str, str]) -> Html:
    pairs = (
        _render_tag("div", _render_tag("dt", name), _render_tag("dd", value))
        for name, value in metrics.items()
    )
    return _render_tag("dl", *pairs)


def _format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.2f} s"


def _render_stage_graph(stages: Sequence[StageRecord], query_index: int) -> Html:
    """Lay out each stage one column to the right of its deepest input stage."""
    depths: dict[int, int] = {}
    origins: dict[int, tuple[int, int]] = {}
    node_counts: Counter[int] = Counter()
    for stage in stages:
        depth = depths[stage.number] = max((depths.get(n, -1) + 1 for n in stage.reads), default=0)
        origins[stage.number] = (1 + depth * _COLUMN_STEP, 1 + node_counts[depth] * _ROW_STEP)
        node_counts[depth] += 1
    edges = (
        _render_edge(origins[n], origins[s.number]) for s in stages for n in s.reads if n in origins
    )
    nodes = (_render_node(stage, *origins[stage.number], query_index) for stage in stages)
    width = max((x for x, _ in origins.values()), default=0) + _NODE_WIDTH + 1
    height = max((y for _, y in origins.values()), default=0) + _NODE_HEIGHT + 1
    return _render_tag("svg", *edges, *nodes, width=width, height=height + _ROW_STEP - _NODE_HEIGHT)


def _render_edge(source: tuple[int, int], target: tuple[int, int]) -> Html:
    """An edge that spans several columns is routed between rows, so that no node covers it."""
    x, y = source[0] + _NODE_WIDTH, source[1] + _NODE_HEIGHT // 2
    gap = _COLUMN_STEP - _NODE_WIDTH
    path = f"M{x},{y}"

    def format_curve(x: int, y: int, to_y: int) -> str:
        return f"C{x + gap // 2},{y} {x + gap // 2},{to_y} {x + gap},{to_y}"

    if target[0] - x > gap:
        gap_y = y + _ROW_STEP // 2
        path += f"{format_curve(x, y, gap_y)}H{target[0] - gap}"
        x, y = target[0] - gap, gap_y
    return _render_tag(
        "path", d=path + format_curve(x, y, target[1] + _NODE_HEIGHT // 2) + "m-6,-4l6,4l-6,4"
    )


def _render_node(stage: StageRecord, x: int, y: int, query_index: int) -> Html:
    return _render_tag(
        "a",
        _render_tag("title", stage.describe()),
        _render_tag("rect", x=x, y=y, width=_NODE_WIDTH, height=_NODE_HEIGHT, rx=6, class_="node"),
        _render_tag("text", f"Stage {stage.number}", x=x + 9, y=y + 17, class_="name"),
        _render_tag("text", f"{stage.counters['rows_out']:,} rows", x=x + 9, y=y + 33),
        href=f"#stage-{query_index}-{stage.number}",
        class_=_get_hue_class(stage),
    )


def _render_timeline(query: QueryStats) -> Html:
    attempts = [(s, a) for s in query.stages for a in s.attempts if a.ending != "reused"]
    workers = sorted({attempt.worker for _, attempt in attempts})
    row_offsets = {worker: row * _WORKER_ROW_HEIGHT for row, worker in enumerate(workers)}
    total_seconds, height = max(query.seconds, 1e-3), len(workers) * _WORKER_ROW_HEIGHT
    scale = (_TIMELINE_WIDTH - _LABEL_WIDTH - 30) / total_seconds
    elements = []
    for tick in _compute_ticks(total_seconds):
        x = _LABEL_WIDTH + tick * scale
        elements.append(_render_tag("line", x1=x, x2=x, y1=0, y2=height + 3))
        elements.append(
            _render_tag("text", f"{tick:g} s", x=x, y=height + 16, text_anchor="middle")
        )
    for worker, row_offset in row_offsets.items():
        elements.append(
            _render_tag("text", f"worker {worker}" if worker else "caller", x=0, y=row_offset + 17)
        )
    for stage, attempt in attempts:
        seconds = (total_seconds if attempt.end is None else attempt.end) - attempt.start
        bar = _render_tag(
            "rect",
            _render_tag(
                "title", f"{_describe_attempt(stage, attempt)}\n{_format_seconds(seconds)}"
            ),
            x=_LABEL_WIDTH + attempt.start * scale,
            y=row_offsets[attempt.worker] + 3,
            width=max(seconds * scale - 1, 1),
            height=_WORKER_ROW_HEIGHT - 6,
            rx=2,
            class_=f"{_get_hue_class(stage)} {attempt.ending}" + " backup" * attempt.backup,
        )
        elements.append(bar)
    return _render_tag("svg", *elements, viewBox=f"0 0 {_TIMELINE_WIDTH} {height + 20}")


def _compute_ticks(total_seconds: float) -> Iterable[float]:
    """Divide 0 to `total_seconds` into at most ten steps of 1, 2 or 5 times a power of ten."""
    unit = 10.0 ** math.floor(math.log10(total_seconds / 10))
    step = next(unit * factor for factor in (1, 2, 5, 10) if total_seconds / (unit * factor) <= 10)
    return (step * index for index in range(int(total_seconds / step) + 1))


def _describe_attempt(stage: StageRecord, attempt: AttemptRecord) -> str:
    task = f"Stage {stage.number}, {'backup of ' * attempt.backup}task {attempt.task}"
    return f"{task} ({attempt.label}): {attempt.note or attempt.ending}"


def _render_failures(stages: Sequence[StageRecord]) -> Iterator[Html]:
    lines = [
        _describe_attempt(s, a)
        for s in stages
        for a in s.attempts
        if a.ending in ("failed", "lost")
    ]
    if lines:
        yield _render_tag("h2", f"Failed attempts: {len(lines):,}")
        yield _render_tag("pre", "\n".join(lines[:_MAX_LISTED_FAILURES]), class_="sql")


def _render_stage(stage: StageRecord, query_index: int) -> Html:
    counters = stage.counters
    metrics = {
        "Time": _format_seconds(stage.seconds),
        "Tasks": f"{stage.tasks:,}",
        "Rows in": f"{counters['rows_in']:,}",
        "Rows out": f"{counters['rows_out']:,}",
        "Written": format_size(counters["bytes_out"]),
    }
    if counters["combine_in"]:
        metrics["Combiner"] = f"{counters['combine_in']:,} → {counters['combine_out']:,}"
    if counters["bytes_spilled"]:
        metrics["Spilled"] = format_size(counters["bytes_spilled"])
    heading, steps = _render_tag("h3", stage.title), _render_tag("pre", stage.describe())
    return _render_tag(
        "section",
        _render_tag("div", heading, steps, _render_metrics(metrics)),
        _render_partition_chart(stage) if any(stage.partition_bytes) else "",
        id=f"stage-{query_index}-{stage.number}",
        class_=_get_hue_class(stage),
    )


def _render_partition_chart(stage: StageRecord) -> Html:
    sizes, max_size = stage.partition_bytes, max(stage.partition_bytes)
    step = _CHART_WIDTH / len(sizes)
    bars = (
        _render_tag(
            "rect",
            _render_tag("title", f"Partition {index}: {format_size(size)}"),
            x=index * step,
            y=_CHART_HEIGHT * (1 - size / max_size),
            width=step * 0.8,
            height=_CHART_HEIGHT * size / max_size,
        )
        for index, size in enumerate(sizes)
    )
    caption = f"{len(sizes)} partitions ≤ {format_size(max_size)}, skew {stage.skew:.2f}"
    chart = _render_tag("svg", *bars, width=_CHART_WIDTH, height=_CHART_HEIGHT)
    return _render_tag("figure", chart, _render_tag("figcaption", caption))
