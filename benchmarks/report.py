"""Prints a suite's results as a Markdown table, each row as soon as it is measured."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from benchmarks.measure import Measurement

_CELL_WIDTH = 10


class Table:
    """A Markdown table. `row_labels` determine the width of its first column."""

    def __init__(self, heading: str, row_labels: Sequence[str], columns: Sequence[str]) -> None:
        self._first_width = max(len(name) for name in [heading, *row_labels])
        print()
        self.print_row(heading, columns)
        self.print_row("-" * self._first_width, ["-" * (_CELL_WIDTH - 1) + ":"] * len(columns))

    def print_row(self, label: str, cells: Sequence[str]) -> None:
        padded = [label.ljust(self._first_width), *(cell.rjust(_CELL_WIDTH) for cell in cells)]
        print("|", " | ".join(padded), "|", flush=True)


class Report:
    def __init__(self, suite: str, cases: Sequence[str], engines: Sequence[str]) -> None:
        self._rows: list[Mapping[str, Measurement]] = []
        self._notes: list[str] = []
        column_names = [*engines, "ratio", "mrql cold", "peer cold", "mrql MB", "peer MB"]
        self._table = Table(suite, cases, column_names)

    def add_case(self, case: str, results: Mapping[str, Measurement]) -> None:
        self._rows.append(results)
        pair = _get_mrql_and_fastest_peer(results)
        ratio = _compute_ratio(*pair)
        cells = [*map(_format_time, results.values()), "" if ratio is None else f"{ratio:.2f}"]
        cells += [f"{side.cold_seconds:.2f}" if side else "" for side in pair]
        cells += [f"{side.peak_memory >> 20}" if side and side.peak_memory else "" for side in pair]
        self._table.print_row(case, cells)
        self._notes += [f"{case}, {e}: {r.reason[:150]}" for e, r in results.items() if r.reason]

    def finish(self) -> None:
        ratios = [_compute_ratio(*_get_mrql_and_fastest_peer(row)) for row in self._rows]
        summary = [_format_mean("the fastest peer", ratios)]
        for peer in self._rows[0]:
            if peer != "mrql":
                ratios = [
                    _compute_ratio(
                        _get_successful_result(row, "mrql"), _get_successful_result(row, peer)
                    )
                    for row in self._rows
                ]
                summary.append(_format_mean(peer, ratios))
        print()
        for line in filter(None, summary + self._notes):
            print(f"- {line}")


def _get_successful_result(results: Mapping[str, Measurement], engine: str) -> Measurement | None:
    result = results.get(engine)
    return None if result is None or result.failure else result


def _get_mrql_and_fastest_peer(
    results: Mapping[str, Measurement],
) -> tuple[Measurement | None, Measurement | None]:
    """A peer is included even if its answer differs, since its rounding rules may differ."""
    peers = (
        result
        for engine in results
        if engine != "mrql" and (result := _get_successful_result(results, engine))
    )
    return _get_successful_result(results, "mrql"), min(
        peers, key=lambda peer: peer.warm_seconds, default=None
    )


def _compute_ratio(mrql: Measurement | None, peer: Measurement | None) -> float | None:
    return mrql.warm_seconds / peer.warm_seconds if mrql and peer else None


def _format_mean(peer: str, ratios: Sequence[float | None]) -> str:
    if not (valid_ratios := [ratio for ratio in ratios if ratio is not None]):
        return ""
    mean = geometric_mean(valid_ratios)
    return f"mrql over {peer}: {mean:.2f} (geometric mean of {len(valid_ratios)} of {len(ratios)})"


def _format_time(result: Measurement) -> str:
    return result.failure or f"{'≠ ' * (result.is_correct is False)}{result.warm_seconds:.3f}"
