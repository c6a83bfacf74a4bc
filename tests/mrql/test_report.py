"""The HTML report and the progress metrics, rendered from QueryStats."""

from collections import Counter
from html.parser import HTMLParser

from mrql.report import render_report
from mrql.runtime.scheduling.stats import AttemptRecord, QueryStats, StageRecord
from mrql.terminal.progress import format_stage_metrics

MARKUP = '"><script>alert($queries)</script>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def find_rectangles(self, css_class):
        return [a for tag, a in self.elements if tag == "rect" and css_class in a.get("class", "")]


def make_query_stats():
    attempts = [
        AttemptRecord(0, MARKUP, 1, 0.0, 1.0, "failed", note=MARKUP),
        AttemptRecord(0, "a.csv", 2, 1.0, 3.0, "done", backup=True),
    ]
    first = StageRecord(1, (), lambda: MARKUP, partition_bytes=[100, 300], attempts=attempts)
    return QueryStats(MARKUP, [first, StageRecord(2, (1,), str)], end=4.0)


def test_report_escapes_markup_and_loads_no_resources():
    page = Page(render_report([make_query_stats()]))
    assert page.text.count(MARKUP) == 7
    assert not {"script", "link", "img"} & {tag for tag, _ in page.elements}
    assert all(a["href"].startswith("#") for _, a in page.elements if "href" in a)


def test_attempts_are_drawn_to_scale_in_one_row_per_worker():
    page = Page(render_report([make_query_stats()]))
    (failed,), (backup,) = page.find_rectangles("failed"), page.find_rectangles("backup")
    assert float(backup["width"]) + 1 == 2 * (float(failed["width"]) + 1)
    assert float(backup["x"]) == float(failed["x"]) + float(failed["width"]) + 1
    assert float(backup["y"]) > float(failed["y"])
    assert "2 partitions ≤ 300 B, skew 1.50" in page.text


def test_remaining_time_ignores_reused_tasks():
    counters = Counter(rows_in=3_000_000, tasks_reused=4, tasks_retried=1)
    stage = StageRecord(1, (), str, tasks=10, tasks_done=6, start=1.0, counters=counters)
    assert format_stage_metrics(stage, now=3.0) == [
        "6/10",
        "3.0M rows",
        "1.5M/s",
        "4.0 s left",
        "1 retried",
    ]
