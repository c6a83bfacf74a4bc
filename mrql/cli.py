"""The `mrql` command. Slow imports are deferred until the arguments have been validated."""

import argparse
import contextlib
import gc
import os
import signal
import sys
from collections.abc import Sequence

from mrql.terminal.formats import FORMATS

_EXAMPLES = """\
examples:
  mrql                                  start the REPL
  mrql query.sql                        run a script
  mrql -c "FROM 'sales.csv' LIMIT 5"    run text
  mrql -t logs='logs/*.gz' -p day=2024-05-01 report.sql -o report.parquet

exit status: 0 done, 1 the query failed, 2 bad usage, 130 or 143 stopped by a signal"""


def main() -> int:
    """The entry point: configure process-wide signal handlers and GC, then call `run`."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) == signal.SIG_DFL:  # Under nohup, SIGHUP stays ignored.
            signal.signal(signal_number, lambda signal_number, _: sys.exit(128 + signal_number))
    # Garbage collection over the objects of numba and pyarrow, during import and again at
    # interpreter shutdown, would take a quarter of a short run.
    gc.set_threshold(100_000)
    try:
        return run(sys.argv[1:])
    finally:
        gc.freeze()


def run(arguments: Sequence[str]) -> int:
    """Parse `arguments`, run the command and return the exit status."""
    options = _build_argument_parser().parse_args(arguments)
    try:
        with _prestart_workers(options):
            from mrql.terminal.command import run_command

            return run_command(options)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader closed the pipe. Redirect stdout, or the flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _prestart_workers(options: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    from mrql.runtime.workers.fork_server import prestart_fork_server
    from mrql.runtime.workers.resource_limits import count_usable_cores

    no_local_workers = (
        options.explain or options.ray or options.workers == "1" or count_usable_cores() == 1
    )
    return contextlib.nullcontext() if no_local_workers else prestart_fork_server()


def _build_argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mrql",
        usage="%(prog)s [options] [SCRIPT | -c SQL]",
        description="Run SQL and dataflow pipes over files, as MapReduce stages on every core.",
        epilog=_EXAMPLES,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, 2, 30),
        allow_abbrev=False,
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and exit"
    )

    add = parser.add_mutually_exclusive_group().add_argument
    add("script", nargs="?", metavar="SCRIPT", help='a file of SQL; "-" or piped input: stdin')
    add("-c", "--command", metavar="SQL", help="run this text")

    input_group = parser.add_argument_group("input")
    for flags, metavar, convert, help_text in (
        ("-t --table", "NAME=PATH", _parse_assignment, "name a file, glob or directory"),
        ("-d --data", "DIR", str, "each file or directory in DIR is a table, named by its stem"),
        ("-p --param", "NAME=VALUE", _parse_assignment, "bind $NAME"),
        ("--functions", "FILE.py", str, "load Python functions"),
    ):
        input_group.add_argument(
            *flags.split(),
            metavar=metavar,
            type=convert,
            action="append",
            default=[],
            help=help_text,
        )

    add = parser.add_argument_group("output").add_argument
    format_help = f"{', '.join(FORMATS)}; default: table on a terminal, csv elsewhere"
    add("-f", "--format", metavar="FORMAT", choices=FORMATS, help=format_help)
    add("-o", "--output", metavar="PATH", help="write the last result there, by its extension")
    add("--explain", action="store_true", help="print the stages, run nothing")
    add(
        "--stats",
        metavar="FILE.json",
        type=_check_writable_path,
        help="counters for each stage and task",
    )
    add(
        "--report",
        metavar="FILE.html",
        type=_check_writable_path,
        help="the same as one self-contained page",
    )

    add = parser.add_argument_group("running").add_argument
    add("-j", "--workers", metavar="N", help="default: the cores this process may use")
    add("--memory", metavar="SIZE", help="budget for all processes together, such as 4GB")
    add("--temp", metavar="DIR", help="directory for intermediate files")
    add("--checkpoint", metavar="DIR", help="keep finished tasks, to resume or redo only changes")
    add("--ray", metavar="ADDRESS", help="run on a Ray cluster")
    return parser


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("mrql", version("mrql-engine"))
        parser.exit()


def _parse_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"expected a name, = and a value, but found {text!r}")
    return name, value


def _check_writable_path(path: str) -> str:
    """Validate `path` up front, so that a long job does not fail when it finally writes it."""
    target = path if os.path.exists(path) else os.path.dirname(path) or "."
    if not path or os.path.isdir(path) or not os.access(target, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write a file at {path!r}")
    return path
