"""A catalog of three tables that have statistics, like Parquet's, and no rows."""

from dataclasses import dataclass

from mrql.grammar.parser import parse_script
from mrql.planner.binding.binder import bind_statement
from mrql.planner.binding.environment import Environment
from mrql.planner.plan import ColumnStatistics
from mrql.planner.settings import Settings
from mrql.planner.types import DATE, INTEGER, VARCHAR, Field
from mrql.runtime.session.catalog import Definitions, StatementCatalog


@dataclass(frozen=True, eq=False)
class StatisticsTable:
    label: str
    row_count: int
    columns: dict  # Maps a name to (type,) or (type, minimum, maximum).

    @property
    def fields(self):
        return [Field(name, data_type) for name, (data_type, *_) in self.columns.items()]

    def estimate_row_count(self):
        return self.row_count

    def get_statistics(self, position):
        _, *bounds = list(self.columns.values())[position]
        return ColumnStatistics(*bounds)


SALES = {
    "id": (INTEGER, 1, 1_000_000),
    "shop": (INTEGER, 1, 100),
    "item": (INTEGER, 1, 10_000),
    "day": (DATE, 19_723, 20_088),  # 2024
    "quantity": (INTEGER, 1, 10),
}
TABLES = [
    StatisticsTable("sales", 1_000_000, SALES),
    StatisticsTable("items", 10_000, {"id": (INTEGER, 1, 10_000), "colour": (VARCHAR,)}),
    StatisticsTable("shops", 100, {"id": (INTEGER, 1, 100), "city": (VARCHAR,)}),
]


class ShopCatalog(StatementCatalog):
    def __init__(self):
        super().__init__(Definitions(), Settings(), [], None)

    def get_table(self, name):
        return next((table for table in TABLES if table.label == name), None)

    def bind(self, query):
        return bind_statement(parse_script(query)[0], Environment(self)).plan
