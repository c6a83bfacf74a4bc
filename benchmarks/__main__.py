"""Time mrql against DuckDB, Polars and DataFusion, on the same files and cores.

Each engine runs each query in a fresh process. Its column gives the seconds of the best warm run,
and ≠ if its answer is not DuckDB's. "ratio" is mrql's time over the fastest peer's. "cold" is the
time from the start of the process to the first answer, and "MB" the peak memory of all its
processes, for mrql and for that peer. The exit status is 1 if mrql fails or its answer differs.
"""

import sys

from benchmarks.engines import ENGINES
from benchmarks.measure import TrialOptions, measure_case
from benchmarks.report import Report
from benchmarks.suites import build_suite_parser, parse_names, select_cases


def main() -> int:
    parser = build_suite_parser("python -m benchmarks", __doc__)
    add = parser.add_argument
    add("--engines", type=parse_names, default=list(ENGINES), metavar="ENGINE,...")
    add("--limit", type=float, default=60.0, metavar="SECONDS", help="timeout of one run")
    add("--no-memory", action="store_true", help="skip the run that samples memory")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.engines if name not in ENGINES]:
        parser.error(f"{unknown[0]} is not one of {', '.join(ENGINES)}")
    options = TrialOptions(arguments.runs, arguments.limit, not arguments.no_memory)
    passed = []
    for suite, cases in select_cases(arguments):
        report = Report(suite, [case.name for case in cases], arguments.engines)
        for case in cases:
            results = measure_case(case, arguments.engines, options)
            report.add_case(case.name, results)
            measurement = results.get("mrql")
            passed.append(
                measurement is None or not (measurement.failure or measurement.is_correct is False)
            )
        report.finish()
    if not passed:
        print("no query ran", file=sys.stderr)
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
