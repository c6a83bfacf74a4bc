"""List and read the splits of a source without an engine."""

from mrql.planner.expressions import Column, Literal
from mrql.planner.plan import Scan
from mrql.planner.settings import Settings
from mrql.planner.stages import ReadSplit
from mrql.planner.types import VARCHAR
from mrql.runtime.columnar.context import Context
from mrql.runtime.formats.registry import open_source


def list_splits(path, settings=None, hints=lambda *columns: ()):
    settings = settings or Settings()
    source = open_source(None, [Literal(path, VARCHAR)], {}, settings)
    columns = tuple(Column(*field) for field in source.fields)
    scan = Scan(source, columns, tuple(range(len(columns))), hints(*columns))
    return source.compute_splits(scan, settings)


def count_split_rows(split):
    read = ReadSplit(split.label, (), ())
    return sum(batch.length for batch in split.read(read, Context(Settings())))
