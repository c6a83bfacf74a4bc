"""Every example in queries/ matches a pure-Python reference and its listing in the docs.

Run with MRQL_UPDATE_GOLDENS=1 to rewrite the listings in docs/mapreduce.md.
"""

import csv
import hashlib
import itertools
import math
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from statistics import fmean
from urllib.parse import urlsplit

import pyarrow.parquet as pq
import pytest

import mrql
from tests.support.oracle import assert_same_rows, to_rows
from tests.support.words import neighbors, tokenize

ROOT = Path(__file__).parent.parent
QUERIES = ROOT / "queries"
EXAMPLES = sorted(QUERIES.rglob("*.sql"))


def read_table(name):
    with open(QUERIES / "data" / f"{name}.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


DOCS = {path.stem: path.read_text("utf-8") for path in sorted(QUERIES.glob("data/docs/*.txt"))}
LINES = [line for text in DOCS.values() for line in text.splitlines()]
LINKS = [(link["src"], link["dst"]) for link in read_table("links")]
PAGES = sorted(set(itertools.chain(*LINKS)))
ORDERS = [
    order | {n: int(order[n]) for n in ("id", "quantity", "pence")}
    for order in read_table("orders")
]
ORDERED_ITEMS, STOCKED_ITEMS = (
    {row["item"] for row in rows} for rows in (ORDERS, read_table("stock"))
)
REFERENCES = {}


def register_reference(function):
    """Register `function`, which returns the ordered result of the example of the same name."""
    REFERENCES[function.__name__] = function
    return function


def group_by_key(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(sorted(groups.items()))


@register_reference
def selection():
    selected = [order for order in ORDERS if order["item"] == "flour" and order["quantity"] > 20]
    return [
        tuple((o | {"day": datetime.fromisoformat(o["day"]).date()}).values()) for o in selected
    ]


@register_reference
def projection():
    return [(o["id"], o["item"].upper(), o["quantity"] * o["pence"]) for o in ORDERS]


@register_reference
def distinct():
    return sorted({(order["shop"], order["item"]) for order in ORDERS})


@register_reference
def union():
    return [(item,) for item in sorted(ORDERED_ITEMS | STOCKED_ITEMS)]


@register_reference
def intersection():
    return [(item,) for item in sorted(ORDERED_ITEMS & STOCKED_ITEMS)]


@register_reference
def difference():
    return [(item,) for item in sorted(ORDERED_ITEMS - STOCKED_ITEMS)]


@register_reference
def join():
    towns = {shop["shop"]: shop["town"] for shop in read_table("shops")}
    return [(o["id"], o["item"], o["shop"], towns[o["shop"]]) for o in ORDERS]


@register_reference
def group_by():
    by_shop = group_by_key((o["shop"], (o["quantity"], o["pence"])) for o in ORDERS)
    return [
        (shop, len(sales), sum(map(math.prod, sales)), fmean(count for count, _ in sales))
        for shop, sales in by_shop.items()
        if len(sales) > 1
    ]


@register_reference
def word_count():
    counts = Counter(word for line in LINES for word in tokenize(line))
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:10]


@register_reference
def word_count_python():
    return word_count()


@register_reference
def grep():
    return [
        (f"{doc}.txt", line.start(), line[0].decode())
        for doc, text in DOCS.items()
        for line in re.finditer(rb".*(high|low) tide.*", text.encode())
    ]


@register_reference
def inverted_index():
    urls = {page["doc"]: page["url"] for page in read_table("pages")}
    positions = group_by_key(
        ((term, doc), position)
        for doc, text in DOCS.items()
        for position, term in enumerate(tokenize(text), 1)
    )
    index = group_by_key(
        (
            term,
            {"doc": doc, "url": urls[doc], "tf": len(term_positions), "positions": term_positions},
        )
        for (term, doc), term_positions in positions.items()
    )
    return [(term, len(postings), postings) for term, postings in index.items()]


@register_reference
def secondary_sort():
    return inverted_index()


@register_reference
def phrase_search():
    return [
        (doc, start + 1)
        for doc, words in zip(DOCS, map(tokenize, DOCS.values()), strict=True)
        for start in range(len(words))
        if words[start : start + 4] == ["at", "low", "tide", "the"]
    ]


@register_reference
def tf_idf():
    counts = {doc: Counter(tokenize(text)) for doc, text in DOCS.items()}
    document_counts = Counter(itertools.chain(*counts.values()))
    rows = []
    for doc, terms in counts.items():
        weights = {
            t: n / terms.total() * math.log(len(DOCS) / document_counts[t])
            for t, n in terms.items()
        }
        top_terms = sorted(weights, key=lambda term: (-weights[term], term))[:3]
        rows += [(doc, term, weights[term]) for term in top_terms]
    return rows


@register_reference
def terasort():
    parts = [to_rows(pq.read_table(path)) for path in sorted(Path("out/terasort").glob("part-*"))]
    numbers = [str(number) for number in range(20_000)]
    records = [(hashlib.md5(n.encode()).hexdigest()[:10], n.rjust(90, ".")) for n in numbers]
    assert list(itertools.chain(*parts)) == sorted(records)
    assert max(map(len, parts)) <= 1.25 * len(records) / 4
    return [(4, len(records), 0, True)]


@register_reference
def cooccurrence_pairs():
    counts = Counter(pair for line in LINES for pair in neighbors(tokenize(line), 2))
    return sorted(((*pair, n) for pair, n in counts.items()), key=lambda row: (-row[2], row))


@register_reference
def cooccurrence_stripes():
    pairs = sorted(cooccurrence_pairs())
    return list(group_by_key((word, (neighbor, n)) for word, neighbor, n in pairs).items())


@register_reference
def partition_by_host():
    files = {}
    for path in Path("out/pages").glob("part-*"):
        urls = [page["url"] for page in csv.DictReader(path.read_text().splitlines())]
        assert urls == sorted(urls)
        files |= dict.fromkeys(urls, path.name)
    hosts = group_by_key(
        (urlsplit(page["url"]).hostname, files[page["url"]]) for page in read_table("pages")
    )
    assert all(len(set(names)) == 1 for names in hosts.values())
    return [(host, names[:1], len(names)) for host, names in hosts.items()]


@register_reference
def sessions():
    fields = [line.split() for line in (QUERIES / "data/access.log").read_text().splitlines()]
    hits = group_by_key(
        (f[0], (datetime.strptime(f[3] + f[4], "[%d/%b/%Y:%H:%M:%S%z]"), f[6])) for f in fields
    )
    rows = []
    for ip, requests in hits.items():
        visits = []
        for time, path in sorted(requests):
            if not visits or time - visits[-1][-1][0] > timedelta(minutes=30):
                visits.append([])
            visits[-1].append((time, path))
        for number, visit in enumerate(visits, 1):
            times, paths = zip(*visit, strict=True)
            rows.append((ip, number, times[0], (times[-1] - times[0]).seconds, paths))
    return rows


@register_reference
def pagerank():
    targets = group_by_key(LINKS)
    assert set(PAGES) - set(targets), "the sample needs a page without outgoing links"
    assert set(PAGES) - {dst for _, dst in LINKS}, "the sample needs a page without incoming links"
    ranks = dict.fromkeys(PAGES, 1 / len(PAGES))
    for _ in range(500):
        previous, ranks = ranks, dict.fromkeys(PAGES, 0.15 / len(PAGES))
        for page, rank in previous.items():
            for target in (linked := targets.get(page, PAGES)):
                ranks[target] += 0.85 * rank / len(linked)
    rounded = [(page, round(rank, 4)) for page, rank in ranks.items()]
    return sorted(rounded, key=lambda row: (-row[1], row[0]))


@register_reference
def connected_components():
    component = {page: {page} for page in PAGES}
    for src, dst in LINKS:
        merged = component[src] | component[dst]
        component |= dict.fromkeys(merged, merged)
    return list(group_by_key((min(component[page]), page) for page in PAGES).items())


@register_reference
def kmeans():
    points = [(float(point["x"]), float(point["y"])) for point in read_table("points")]
    centres = dict(enumerate(points[:3], 1))
    for _ in range(50):
        distances = [
            {k: math.dist(point, centre) for k, centre in centres.items()} for point in points
        ]
        clusters = group_by_key(zip((min(d, key=d.get) for d in distances), points, strict=True))
        centres = {
            k: tuple(map(fmean, zip(*members, strict=True))) for k, members in clusters.items()
        }
    return [(k, round(x, 3), round(y, 3), len(clusters[k])) for k, (x, y) in centres.items()]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """Runs in a temporary directory that links to queries/, since some examples write to out/."""
    directory = tmp_path_factory.mktemp("examples")
    (directory / "queries").symlink_to(QUERIES)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        with mrql.Engine(workers=2) as engine:
            engine.load_functions("queries/functions.py")
            yield engine


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_matches_its_reference(engine, example):
    engine.sql("DROP TABLE IF EXISTS postings; DROP VIEW IF EXISTS records")
    rows = to_rows(engine.sql(example.read_text("utf-8")).to_arrow())
    assert rows
    assert_same_rows(rows, REFERENCES[example.stem](), ordered=True)


def test_word_count_from_the_command_line():
    command = [sys.executable, "-m", "mrql", "queries/word_count.sql"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["word,n", *(f"{word},{n}" for word, n in word_count())]


@pytest.mark.usefixtures("engine")
def test_docs_list_the_current_examples_and_stages():
    def format_listing(match):
        listing_type, script = match[1], (QUERIES / f"{match[2]}.sql").read_text("utf-8")
        if listing_type == "explain":
            with mrql.Engine(workers=2, split_size=100) as engine:
                engine.load_functions("queries/functions.py")
                results = engine.script(script, explain=True)
                script = next(result.text for result in results if result.kind == "text")
        language = "sql" if listing_type == "sql" else "text"
        return f"<!-- {listing_type}: {match[2]} -->\n```{language}\n{script.strip()}\n```"

    page = ROOT / "docs/mapreduce.md"
    page_text = page.read_text("utf-8")
    expected_text, listing_count = re.subn(
        r"(?s)<!-- (sql|explain): (\S+) -->\n```.*?```", format_listing, page_text
    )
    if os.environ.get("MRQL_UPDATE_GOLDENS"):
        page.write_text(page_text := expected_text, "utf-8")
    assert listing_count
    assert page_text == expected_text
    assert all(example.stem in page_text for example in EXAMPLES)
