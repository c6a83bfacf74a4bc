"""The MapReduce jobs in Polars' native API."""

from pathlib import Path

import polars as pl

from benchmarks.collatz import collatz

# A word, as mrql's `tokenize` defines it.
_WORD_PATTERN = r"\p{Han}|[[\p{L}\p{M}\p{Nd}]&&\P{Han}]+"

Tables = dict[str, pl.LazyFrame]


def _tokenize_column(column: str) -> pl.Expr:
    return pl.col(column).str.to_lowercase().str.extract_all(_WORD_PATTERN)


def run_word_count(tables: Tables, output_directory: Path) -> pl.DataFrame:
    """Count space-separated tokens first, so that the regex runs only on distinct ones."""
    tokens = tables["lines"].select(pl.col("line").str.split(" ").explode()).group_by("line").len()
    words = tokens.select("len", word=_tokenize_column("line")).explode("word").drop_nulls()
    return words.group_by("word").agg(n=pl.sum("len")).collect()


def run_inverted_index(tables: Tables, output_directory: Path) -> pl.DataFrame:
    terms = tables["docs"].select("doc", term=_tokenize_column("content"))
    terms = terms.with_columns(pos=pl.int_ranges(1, pl.col("term").list.len() + 1))
    # The documents are in order, and Polars keeps the order of the rows inside a group.
    postings = (
        terms.explode("term", "pos")
        .drop_nulls()
        .group_by("term", "doc", maintain_order=True)
        .agg(tf=pl.len(), positions="pos")
    )
    return postings.group_by("term").agg(postings=pl.struct("doc", "tf", "positions")).collect()


def _count_pairs(tables: Tables) -> pl.LazyFrame:
    """Count each pair in one direction, then add the reversed pairs."""
    words = tables["lines"].select(word=_tokenize_column("line")).with_row_index().explode("word")
    forward = pl.concat(
        words.select("word", neighbor=pl.col("word").shift(-distance), same=same_line).filter(
            "same"
        )
        for distance in (1, 2)
        for same_line in [pl.col("index") == pl.col("index").shift(-distance)]
    )
    counts = forward.group_by("word", "neighbor").agg(n=pl.len())
    symmetric = pl.concat([counts, counts.select(word="neighbor", neighbor="word", n="n")])
    return symmetric.group_by("word", "neighbor").agg(pl.sum("n"))


def run_pairs(tables: Tables, output_directory: Path) -> pl.DataFrame:
    return _count_pairs(tables).collect()


def run_stripes(tables: Tables, output_directory: Path) -> pl.DataFrame:
    entries = pl.struct(key="neighbor", value="n")
    return _count_pairs(tables).group_by("word").agg(stripe=entries).collect()


def run_sort(tables: Tables, output_directory: Path) -> None:
    tables["records"].sort("key").sink_parquet(
        output_directory / "sorted.parquet", compression="snappy"
    )


def run_pagerank(iteration_count: int, tables: Tables, output_directory: Path) -> pl.DataFrame:
    edges = tables["edges"].collect().lazy()
    pages = edges.group_by(page="src").agg(degree=pl.len()).collect().lazy()
    ranks = pages.with_columns(rank=1.0).collect()
    for _ in range(iteration_count):
        contributions = ranks.lazy().select(src="page", share=pl.col("rank") / pl.col("degree"))
        received = edges.join(contributions, on="src").group_by(page="dst").agg(pl.sum("share"))
        rank = 0.15 + 0.85 * pl.col("share").fill_null(0)
        joined = pages.join(received, on="page", how="left")
        ranks = joined.select("page", "degree", rank=rank).collect()
    return ranks.select("page", "rank")


def run_python_function(tables: Tables, output_directory: Path) -> pl.DataFrame:
    steps = pl.col("number").map_elements(collatz, return_dtype=pl.Int64)
    return tables["numbers"].group_by(steps=steps).agg(n=pl.len()).collect()
