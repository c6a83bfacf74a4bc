"""The suites, and the options that select their cases and data."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import features, files, h2o, mapreduce, tpc
from benchmarks.case import Case, Inputs, MissingInputError

SUITES = {
    "mapreduce": mapreduce.build_cases,
    "h2o-groupby": h2o.build_group_by_cases,
    "h2o-join": h2o.build_join_cases,
    "tpch": tpc.build_tpch_cases,
    "tpch-arrow": tpc.build_tpch_arrow_cases,
    "tpch-csv": tpc.build_tpch_csv_cases,
    "tpcds": tpc.build_tpcds_cases,
    "files": files.build_cases,
    "features": features.build_cases,
}


def build_suite_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        command, description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        type=_parse_suite_name,
        metavar="SUITE",
        help=f"{', '.join(SUITES)}; default: all",
    )
    add(
        "--scale",
        type=_parse_positive_float,
        default=1.0,
        help="the TPC scale factor; it scales all data",
    )
    add("--data", type=_resolve_path, default="build/data", metavar="DIR", help="data directory")
    add("--only", type=parse_names, metavar="QUERY,...", help="such as q01,q06 or word_count")
    add("--runs", type=int, choices=range(1, 100), default=3, metavar="N", help="warm runs of each")
    add(
        "--corpora",
        type=_resolve_path,
        default=os.environ.get("MRQL_CORPORA"),
        metavar="DIR",
        help="contains q01.sql and so on in tpch/, tpcds/, h2o/groupby/ and h2o/join/",
    )
    add(
        "--text",
        type=_resolve_path,
        metavar="DIR",
        help="100 MB of documents, such as Debian's linux-doc",
    )
    return parser


def select_cases(
    arguments: argparse.Namespace, factor: float = 1
) -> Iterator[tuple[str, list[Case]]]:
    """Yield each suite that has selected cases, on data at `factor` times `--scale`."""
    inputs = Inputs(arguments.data, factor * arguments.scale, arguments.corpora, arguments.text)
    for suite in arguments.suites or SUITES:
        try:
            cases = SUITES[suite](inputs)
        except MissingInputError as error:
            print(f"skipped {suite}: {error}", file=sys.stderr)
            continue
        if cases := [case for case in cases if case.name in (arguments.only or [case.name])]:
            yield suite, cases


def parse_names(text: str) -> list[str]:
    return text.split(",")


def _parse_suite_name(name: str) -> str:
    if name not in SUITES:
        raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(SUITES)}")
    return name


def _parse_positive_float(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"expected a positive number, but found {text!r}")
    return float(text)


def _resolve_path(text: str) -> Path:
    return Path(text).resolve()
