"""The classic MapReduce jobs, each in the fastest form that we found for each engine."""

import gzip
import re
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import polars_jobs
from benchmarks.case import OUTPUT_PLACEHOLDER, Case, Inputs, MissingInputError, Table, find_tables
from benchmarks.collatz import collatz

TEXT_BYTES = 100_000_000
RECORD_COUNT = 5_000_000
EDGE_COUNT = 5_000_000
NUMBER_COUNT = 600_000
ITERATION_COUNT = 10
ROW_GROUP_SIZE = 1 << 17

_TEXT_FILE = re.compile(r".*\.(rst|txt|yaml|html|md)(\.gz)?")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f]")


def _make_tokenize_sql(column: str) -> str:
    """Return DuckDB SQL equivalent to mrql's `tokenize(column)`."""
    return rf"regexp_extract_all(lower({column}), '\p{{Han}}|(?:[^\PL\p{{Han}}]|[\pM\p{{Nd}}])+')"


WORD_COUNT = """
FROM lines, UNNEST(tokenize(line)) AS t(word) |> AGGREGATE count(*) AS n GROUP BY word"""

DUCKDB_WORD_COUNT = f"""
WITH pieces AS (
  SELECT piece, count(*) AS n FROM (SELECT unnest(string_split(line, ' ')) AS piece FROM lines)
  GROUP BY piece)
SELECT word, sum(n)::BIGINT AS n
FROM (SELECT unnest({_make_tokenize_sql("piece")}) AS word, n FROM pieces)
GROUP BY word"""

INDEX = """
FROM docs, UNNEST(tokenize(content)) WITH ORDINALITY AS t(term, pos)
|> AGGREGATE count(*) AS tf, list(pos ORDER BY pos) AS positions GROUP BY term, doc
|> AGGREGATE list({doc: doc, tf: tf, positions: positions} ORDER BY doc) AS postings
   GROUP BY term"""

DUCKDB_INDEX = f"""
WITH terms AS (
  SELECT doc, unnest(words) AS term, generate_subscripts(words, 1) AS pos
  FROM (SELECT doc, {_make_tokenize_sql("content")} AS words FROM docs)),
postings AS (
  SELECT term, doc, count(*) AS tf, list_sort(list(pos)) AS positions FROM terms GROUP BY term, doc)
SELECT term, list_sort(list({{doc: doc, tf: tf, positions: positions}})) AS postings
FROM postings GROUP BY term"""

NEIGHBORS = "FROM lines, UNNEST(neighbors(tokenize(line), 2)) AS t(p)"
PAIRS = f"{NEIGHBORS} |> AGGREGATE count(*) AS n GROUP BY p.word AS word, p.neighbor AS neighbor"
STRIPES = f"{NEIGHBORS} |> AGGREGATE histogram(p.neighbor) AS stripe GROUP BY p.word AS word"

DUCKDB_PAIRS = f"""
WITH following AS (
  SELECT unnest(words) AS word, unnest(words[2:]) AS next, unnest(words[3:]) AS after
  FROM (SELECT {_make_tokenize_sql("line")} AS words FROM lines)),
forward AS MATERIALIZED (
  SELECT word, neighbor, count(*) AS n
  FROM (SELECT word, unnest([next, after]) AS neighbor FROM following WHERE next IS NOT NULL)
  WHERE neighbor IS NOT NULL GROUP BY word, neighbor)
SELECT word, neighbor, sum(n)::BIGINT AS n
FROM (FROM forward UNION ALL SELECT neighbor, word, n FROM forward) GROUP BY word, neighbor"""

DUCKDB_STRIPES = f"""
SELECT word, list({{key: neighbor, value: n}}) AS stripe FROM ({DUCKDB_PAIRS}) GROUP BY word"""

SORT = f"""
COPY (FROM records |> DISTRIBUTE BY RANGE (key) |> SORT BY key)
TO '{OUTPUT_PLACEHOLDER}/' (FORMAT parquet)"""
PEER_SORT = f"COPY (SELECT * FROM records ORDER BY key) TO '{OUTPUT_PLACEHOLDER}/sorted.parquet'"
DATAFUSION_SORT = f"{PEER_SORT} OPTIONS ('format.compression' 'snappy')"

INITIAL_RANKS = "SELECT src AS page, count(*) AS degree, 1::DOUBLE AS rank FROM edges GROUP BY src"
NEXT_RANKS = """
SELECT page, degree, 0.15 + 0.85 * coalesce(received, 0) AS rank
FROM ranks LEFT JOIN (
  SELECT dst AS page, sum(share) AS received
  FROM {edges} JOIN (SELECT page AS src, rank / degree AS share FROM ranks) USING (src)
  GROUP BY dst) USING (page)"""

PAGERANK = f"""
WITH ranks AS (ITERATE ({INITIAL_RANKS})
  STEP ({NEXT_RANKS.format(edges="edges")}) MAX {ITERATION_COUNT})
SELECT page, rank FROM ranks"""

DUCKDB_PAGERANK = ";".join(
    [
        "CREATE OR REPLACE TEMP TABLE links AS FROM edges",
        f"CREATE OR REPLACE TEMP TABLE ranks AS {INITIAL_RANKS}",
        *[f"CREATE OR REPLACE TEMP TABLE ranks AS {NEXT_RANKS.format(edges='links')}"]
        * ITERATION_COUNT,
        "SELECT page, rank FROM ranks",
    ]
)

PYTHON_FUNCTION = """
SELECT steps, count(*) AS n FROM (SELECT collatz(number) AS steps FROM numbers) GROUP BY steps"""


def build_cases(inputs: Inputs) -> list[Case]:
    text_directory = inputs.ensure_dataset("text", partial(_make_text, inputs))
    tables = find_tables(
        inputs.ensure_dataset("jobs", partial(_make_tables, inputs))
    ) | find_tables(text_directory)
    tables["lines"] = Table(str(text_directory / "lines.txt"), "lines")

    def make_case(
        name: str, table: str, sql: str, duckdb: str, datafusion: str | None = None
    ) -> Case:
        polars = getattr(polars_jobs, f"run_{name}")
        polars = partial(polars, ITERATION_COUNT) if name == "pagerank" else polars
        peers = {"duckdb": duckdb, "polars": polars, "datafusion": datafusion}
        return Case(name, {table: tables[table]}, sql, peers, collatz if "collatz" in sql else None)

    return [
        make_case("word_count", "lines", WORD_COUNT, DUCKDB_WORD_COUNT),
        make_case("inverted_index", "docs", INDEX, DUCKDB_INDEX),
        make_case("pairs", "lines", PAIRS, DUCKDB_PAIRS),
        make_case("stripes", "lines", STRIPES, DUCKDB_STRIPES),
        make_case("sort", "records", SORT, PEER_SORT, DATAFUSION_SORT),
        make_case("pagerank", "edges", PAGERANK, DUCKDB_PAGERANK),
        make_case("python_function", "numbers", PYTHON_FUNCTION, PYTHON_FUNCTION, PYTHON_FUNCTION),
    ]


def _make_text(inputs: Inputs, directory: Path) -> None:
    """Write the same documents as a text file and as a Parquet table."""
    if inputs.text is None:
        raise MissingInputError(
            "set --text to a directory of documents, such as Debian's linux-doc"
        )
    paths = [path for path in inputs.text.rglob("*") if _TEXT_FILE.fullmatch(path.name)]
    documents: list[str] = []
    remaining_bytes = inputs.scale_count(TEXT_BYTES)
    # Prose first, and HTML only to reach the target size.
    for path in sorted(filter(Path.is_file, paths), key=lambda p: (".html" in p.suffixes, p)):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        documents.append(_CONTROL_CHARACTERS.sub("", content.decode(errors="replace")))
        if (remaining_bytes := remaining_bytes - len(content)) <= 0:
            break
    else:
        raise MissingInputError(f"{inputs.text} needs {remaining_bytes:,} more bytes of text")
    (directory / "lines.txt").write_text("\n".join(documents), encoding="utf-8")
    docs = pa.table({"doc": np.arange(len(documents), dtype=np.int32), "content": documents})
    pq.write_table(docs, directory / "docs.parquet", row_group_size=256, use_dictionary=False)


def _make_tables(inputs: Inputs, directory: Path) -> None:
    rng = np.random.default_rng(4)

    def generate_strings(row_count: int, width: int) -> pa.Array:
        data = rng.integers(ord("!"), ord("~"), row_count * width, dtype=np.uint8, endpoint=True)
        values = pa.Array.from_buffers(pa.binary(width), row_count, [None, pa.py_buffer(data)])
        return values.cast(pa.large_string())

    record_count, edge_count = inputs.scale_count(RECORD_COUNT), inputs.scale_count(EDGE_COUNT)
    page_count = max(edge_count // 10, 1)
    skewed_pages = (rng.random(edge_count) ** 3 * page_count).astype(np.int64)
    tables = {
        "records": {
            "key": generate_strings(record_count, 10),
            "value": generate_strings(record_count, 90),
        },
        "edges": {
            "src": rng.integers(0, page_count, edge_count),
            "dst": rng.permutation(page_count)[skewed_pages],
        },
        "numbers": {"number": rng.integers(1, 1_000_000, inputs.scale_count(NUMBER_COUNT))},
    }
    for name, columns in tables.items():
        pq.write_table(
            pa.table(columns), directory / f"{name}.parquet", row_group_size=ROW_GROUP_SIZE
        )
