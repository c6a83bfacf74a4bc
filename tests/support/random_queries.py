"""Random queries with deterministic results: nothing overflows, and no value depends on a tie."""

import datetime
import itertools
from decimal import Decimal

import pyarrow as pa

# Maps a type name to (Arrow type, table values, SQL literals).
TYPES = {
    "int": (pa.int32(), [0, 1, 2, 3, -1, -7, 100], ["0", "1", "2", "-1", "3"]),
    "big": (
        pa.int64(),
        [0, 1, 2, -(2**63), 2**63 - 1, 2**53 + 1, 2**31],
        ["1::BIGINT", "9223372036854775807", "2147483648"],
    ),
    "float": (
        pa.float64(),
        [0.0, -0.0, 1.0, 1.5, -2.25, float("nan"), float("inf"), float("-inf")],
        ["0e0", "1.5e0", "'nan'::DOUBLE", "-2.25e0"],
    ),
    "decimal": (
        pa.decimal128(9, 2),
        [Decimal(text) for text in ("0", "1", "1.25", "-0.01", "9999999.99")],
        ["1.25", "0.0", "-0.01"],
    ),
    "text": (
        pa.string(),
        ["", "a", "A", "ab", "a b", "é", "日本語", "a%", "a long text past any prefix", "a\0"],
        ["''", "'a'", "'é'", "'ab'"],
    ),
    "bool": (pa.bool_(), [True, False], ["true", "false"]),
    "date": (
        pa.date32(),
        [datetime.date(*day) for day in ((1969, 12, 31), (2024, 1, 31), (2024, 2, 29))],
        ["DATE '2024-01-31'", "DATE '1970-01-01'"],
    ),
    "list": (pa.list_(pa.int32()), [[], [1], [1, 2], [None], [2, None, 1]], ["[1]", "[1, 2]"]),
    "struct": (
        pa.struct([("n", pa.int32()), ("s", pa.string())]),
        [{"n": 1, "s": "a"}, {"n": 1, "s": None}, {"n": None, "s": None}, {"n": 2, "s": "é"}],
        ["{n: 1, s: 'a'}"],
    ),
}
COLUMNS = {"k": "int", **{f"c_{data_type}": data_type for data_type in TYPES}}
TABLES = ("t1", "t2", "t3")
SCHEMA = pa.schema([(name, TYPES[data_type][0]) for name, data_type in COLUMNS.items()])

# `<int>` is a placeholder for an expression of that type. Each `<T>` in a template has one type.
FUNCTIONS = {
    "int": [
        *("(<int> + <int>)", "(<int> - <int>)", "(<int> % 3)", "(<int> // 2)", "(- <int>)"),
        *("((<int> % 5) * (<int> % 5))", "abs(<int>)", "length(<text>)", "month(<date>)"),
        *("len(<list>)", "(<list>)[<int>]", "(<struct>).n", "(<bool>)::INTEGER"),
    ],
    "big": ["(<int>)::BIGINT", "(<big> // 2)", "(<big> % 10)"],
    "float": ["(<float> + <float>)", "(<float> * 2)", "(- <float>)", "(<int> / 4)", "abs(<float>)"],
    "decimal": ["(<decimal> + <decimal>)", "(<decimal> - <int>)", "round(<decimal>, 1)"],
    "text": [
        *("(<text> || <text>)", "upper(<text>)", "substring(<text>, 1, 2)", "(<struct>).s"),
        *("concat(<text>, <int>)", "(<big>)::VARCHAR", "(<date>)::VARCHAR", "trim(<text>)"),
    ],
    "date": ["(<date> + (<int> % 40)::INTEGER)", "date_trunc('month', <date>)::DATE"],
    "list": [
        *("[<int>, <int>]", "list_concat(<list>, <list>)", "(<list>)[1:2]", "list_sort(<list>)"),
        *("list_transform(<list>, lambda x: x + 1)", "list_filter(<list>, lambda x: x > 1)"),
    ],
    "struct": ["{n: <int>, s: <text>}"],
    "bool": [
        *("(<bool> AND <bool>)", "(<bool> OR <bool>)", "(NOT <bool>)", "(<T> IS NULL)"),
        *(f"(<T> {sign} <T>)" for sign in ("=", "=", "<>", "<", "<=", ">", ">=")),
        *("(<T> IS NOT NULL)", "(<T> IS DISTINCT FROM <T>)", "(<T> IS NOT DISTINCT FROM <T>)"),
        *("(<T> BETWEEN <T> AND <T>)", "(<T> IN (<T>, <T>))", "(<int> NOT IN (1, 2, NULL))"),
        *("(<int> IN (0, 1, 100))", "(<text> IN ('a', '', 'é'))", "(<text> LIKE 'a%')"),
        *("(<int> < <big>)", "(<int> = <decimal>)", "(<int> >= <float>)"),
        "list_contains(<list>, <int>)",
    ],
}
CONDITIONALS = [
    "(CASE WHEN <bool> THEN <T> ELSE <T> END)",
    "(CASE WHEN <bool> THEN <T> END)",
    "coalesce(<T>, <T>)",
    "nullif(<T>, <T>)",
]
AGGREGATES = {
    "int": ["count(*)", "count(<A>)", "count(DISTINCT <A>)", "sum(<int>)", "sum(DISTINCT <int>)"],
    "float": ["sum(<float>)", "avg(<int>)", "median(<int>)"],
    "decimal": ["sum(<decimal>)"],
    "bool": ["bool_and(<bool>)", "bool_or(<bool>)"],
}
FRAMES = [
    "",
    "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
    "ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW",
    "GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW",
    "RANGE BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE TIES",
]
JOINS = [
    "JOIN",
    "JOIN",
    "LEFT JOIN",
    "LEFT JOIN",
    "RIGHT JOIN",
    "FULL JOIN",
    "SEMI JOIN",
    "ANTI JOIN",
]
DIRECTIONS = ["", "", " DESC", " NULLS FIRST", " DESC NULLS FIRST"]
SCALAR_TYPES = [data_type for data_type in TYPES if data_type not in ("list", "struct")]


def generate_table(rng):
    pools = {name: [*TYPES[data_type][1], None, None] for name, data_type in COLUMNS.items()}
    row_count = rng.choice([12, 12, 8, 8, 16, 16, 5, 1, 0])
    rows = [{name: rng.choice(pool) for name, pool in pools.items()} for _ in range(row_count)]
    return pa.Table.from_pylist(rows, SCHEMA)


class QueryGenerator:
    """A scope is a list of (SQL text, type name), one for each visible column."""

    def __init__(self, rng):
        self.rng, self.choose, self.alias_ids = rng, rng.choice, itertools.count()
        self.uncorrelated_queries = []  # Each runs on its own, so it can replace a failing query.

    def generate_statement(self):
        """Return a query, and whether it has a top-level ORDER BY."""
        data_types = self.choose_types(self.rng.randint(1, 4))
        query = self.generate_query(data_types, [], self.choose([1, 2, 2, 3]))
        if self.draw_bool(0.3):
            return f"SELECT * FROM ({query}) {self.generate_order_by(data_types)}", True
        return query, False

    def draw_bool(self, probability):
        return self.rng.random() < probability

    def choose_types(self, count):
        return [self.choose(["int", "int", "text", *TYPES]) for _ in range(count)]

    def generate_order_by(self, data_types):
        positions = self.rng.sample(range(1, len(data_types) + 1), len(data_types))
        return "ORDER BY " + ", ".join(f"{p}{self.choose(DIRECTIONS)}" for p in positions)

    def fill_template(self, template, scope, depth, nesting=0, **data_types):
        data_types = dict(zip("TA", self.choose_types(2), strict=True)) | data_types
        placeholders = [f"<{name}>" for name in (*TYPES, *data_types)]
        text, rest = "", template
        while matches := [
            (rest.index(placeholder), placeholder)
            for placeholder in placeholders
            if placeholder in rest
        ]:
            start, placeholder = min(matches)
            data_type = data_types.get(placeholder[1:-1], placeholder[1:-1])
            text += rest[:start] + self.generate_value(data_type, scope, depth, nesting)
            rest = rest[start + len(placeholder) :]
        return text + rest

    def generate_value(self, data_type, scope, depth=2, nesting=0):
        """Return an expression at most `depth` calls and `nesting` subqueries deep."""
        if nesting and self.draw_bool(0.3):
            return self.generate_subquery(data_type, scope, nesting - 1)
        if depth and self.draw_bool(0.85 if data_type == "bool" else 0.35):
            if self.draw_bool(0.15):
                return self.fill_template(
                    self.choose(CONDITIONALS), scope, depth - 1, nesting, T=data_type
                )
            return self.fill_template(self.choose(FUNCTIONS[data_type]), scope, depth - 1, nesting)
        columns = [name for name, column_type in scope if column_type == data_type]
        return self.choose(columns if columns and self.draw_bool(0.85) else TYPES[data_type][2])

    def generate_subquery(self, data_type, scope, depth):
        if data_type == "bool" and self.draw_bool(0.4):
            return (
                f"({self.choose(['', 'NOT '])}EXISTS"
                f" ({self.generate_query(['int'], scope, depth)}))"
            )
        if data_type == "bool":
            operand_type = self.choose(SCALAR_TYPES)
            operator = self.choose(["IN", "NOT IN", "< ANY", ">= ALL", "<> ANY"])
            operand = self.generate_value(operand_type, scope, 1)
            return f"({operand} {operator} ({self.generate_query([operand_type], scope, depth)}))"
        if self.draw_bool(0.3):
            return (
                f"(SELECT * FROM ({self.generate_query([data_type], scope, depth)})"
                f" ORDER BY 1 LIMIT 1)"
            )
        source, inner = self.generate_from(scope, depth)
        clauses = f"{source} {self.generate_where(inner, scope, depth)}"
        return f"(SELECT {self.generate_aggregate(data_type, inner)} FROM {clauses})"

    def generate_aggregate(self, data_type, scope, over=""):
        call = self.fill_template(
            self.choose([*AGGREGATES.get(data_type, []), "min(<T>)", "max(<T>)"]),
            scope,
            1,
            T=data_type,
        )
        if data_type in ("list", "text") and not over and self.draw_bool(0.5):
            item = self.generate_value("int" if data_type == "list" else data_type, scope, 1)
            function = "list" if data_type == "list" else "string_agg"
            call = f"{function}({item} ORDER BY coalesce({item}){self.choose(DIRECTIONS)})"
        if self.draw_bool(0.2):
            call += f" FILTER (WHERE {self.generate_value('bool', scope, 1)})"
        call += over
        if call.startswith("avg"):
            return f"(floor({call} * 64 + 0.001) / 64)"  # Removes floating-point error.
        if call.startswith("sum") and data_type == "decimal":
            # DuckDB rounds an operand that it compares with a DECIMAL(38) of lower scale.
            return f"({call})::DECIMAL(24, 2)"
        return f"({call})::BIGINT" if data_type == "int" else call

    def generate_where(self, scope, outer, depth):
        conditions = (
            [self.generate_value("bool", scope + outer, 2, depth)] if self.draw_bool(0.5) else []
        )
        if outer and self.draw_bool(0.8):
            conditions.append(self.generate_comparison(scope, outer))
        return f"WHERE {' AND '.join(conditions)}" if conditions else ""

    def generate_comparison(self, left, right):
        pairs = [
            (a, b) for a, data_type in left for b, right_type in right if data_type == right_type
        ]
        if not pairs:
            return self.generate_value("bool", left + right)
        a, b = self.choose(pairs)
        return f"{a} {self.choose(['=', '=', '=', '=', '<', '<>', 'IS NOT DISTINCT FROM'])} {b}"

    def generate_relation(self, outer, depth):
        alias = f"r{next(self.alias_ids)}"
        if not depth or self.draw_bool(0.5):
            scope = [(f"{alias}.{name}", data_type) for name, data_type in COLUMNS.items()]
            return f"{self.choose(TABLES)} AS {alias}", scope
        data_types = ["int", *self.choose_types(self.rng.randint(1, 3))]
        scope = [
            (f"{alias}.c{position}", data_type) for position, data_type in enumerate(data_types)
        ]
        return f"({self.generate_query(data_types, outer, depth - 1)}) AS {alias}", scope

    def generate_from(self, outer, depth):
        text, scope = self.generate_relation(outer if self.draw_bool(0.3) else [], depth)
        for _ in range(self.choose([0, 0, 0, 1, 1, 2] if depth else [0, 0, 0, 1])):
            if self.draw_bool(0.12):
                alias = f"r{next(self.alias_ids)}"
                text += (
                    f" CROSS JOIN UNNEST({self.generate_value('list', scope, 1)}) AS {alias}(item)"
                )
                scope = [*scope, (f"{alias}.item", "int")]
                continue
            lateral = self.draw_bool(0.15)
            right, right_scope = self.generate_relation(scope if lateral else [], depth)
            if lateral:
                text += f" {self.choose(['JOIN', 'LEFT JOIN'])} {right} ON true"
                scope = scope + right_scope
                continue
            condition = self.generate_comparison(scope, right_scope)
            if self.draw_bool(0.4):
                condition += (
                    f" {self.choose(['AND', 'AND', 'OR'])}"
                    f" {self.generate_value('bool', scope + right_scope)}"
                )
            text += f" {(join := self.choose(JOINS))} {right} ON {condition}"
            scope = scope if join in ("SEMI JOIN", "ANTI JOIN") else scope + right_scope
        return text, scope

    def generate_query(self, data_types, outer, depth):
        """Return a query whose columns c0, c1, … have `data_types`."""
        generators = [
            self.generate_projection,
            self.generate_projection,
            self.generate_group_by,
            self.generate_group_by,
            self.generate_window_query,
        ]
        if depth:
            generators += [self.generate_set_operation, self.generate_limit, self.generate_cte]
        query = self.choose(generators)(data_types, outer, depth)
        if not outer:
            self.uncorrelated_queries.append(query)
        return query

    def generate_select(self, values, clauses):
        items = ", ".join(f"{value} AS c{position}" for position, value in enumerate(values))
        return f"SELECT {'DISTINCT ' * self.draw_bool(0.15)}{items} FROM {clauses}"

    def generate_projection(self, data_types, outer, depth):
        source, scope = self.generate_from(outer, depth)
        values = [
            self.generate_value(data_type, scope + outer, 2, depth * self.draw_bool(0.4))
            for data_type in data_types
        ]
        return self.generate_select(values, f"{source} {self.generate_where(scope, outer, depth)}")

    def generate_group_by(self, data_types, outer, depth):
        source, scope = self.generate_from(outer, depth)
        keys = self.rng.sample(scope, self.choose([0, 1, 1, 2]))
        values = [
            self.generate_value(data_type, keys, 1)
            if data_type in dict(keys).values() and self.draw_bool(0.7)
            else self.generate_aggregate(data_type, scope)
            for data_type in data_types
        ]
        key_list = ", ".join(name for name, _ in keys)
        template = self.choose(["{}", "{}", "{}", "ROLLUP ({})", "CUBE ({})"]) if keys else "()"
        clauses = (
            f"{source} {self.generate_where(scope, outer, depth)}"
            f" GROUP BY {template.format(key_list)}"
        )
        if self.draw_bool(0.25):
            clauses += (
                f" HAVING {self.generate_aggregate('int', scope)}"
                f" > {self.generate_value('int', keys, 1)}"
            )
        return self.generate_select(values, clauses)

    def generate_window_query(self, data_types, outer, depth):
        """Window `w` is ordered by every column, so peer rows are identical."""
        source, scope = self.generate_from(outer, depth)
        keys = self.rng.sample(scope, self.choose([0, 1, 1]))
        partition = f"PARTITION BY {keys[0][0]}" if keys else ""
        shuffled = self.rng.sample(scope, len(scope))
        order = ", ".join(name + self.choose(DIRECTIONS) for name, _ in shuffled)
        values = [
            self.generate_window_call(data_type, scope, partition) for data_type in data_types
        ]
        clauses = (
            f"{source} {self.generate_where(scope, outer, 0)}"
            f" WINDOW w AS ({partition} ORDER BY {order})"
        )
        if self.draw_bool(0.25):
            clauses += f" QUALIFY {self.choose(['row_number', 'rank'])}() OVER w <= 2"
        return self.generate_select(values, clauses)

    def generate_window_call(self, data_type, scope, partition):
        peer_window = f"{partition} ORDER BY {self.choose(scope)[0]}{self.choose(DIRECTIONS)}"
        numeric_window = (
            f"{partition} ORDER BY {self.generate_value('int', scope, 0)}"
            f" + 0{self.choose(DIRECTIONS)}"
        )
        framed_window = f"(w {self.choose(FRAMES)})"
        if self.draw_bool(0.25):
            return self.generate_value(data_type, scope, 1)
        if data_type == "int" and self.draw_bool(0.4):
            ranks = ["row_number() OVER w", "ntile(3) OVER w"]
            return self.choose(
                [*ranks, f"rank() OVER ({peer_window})", f"dense_rank() OVER ({peer_window})"]
            )
        if self.draw_bool(0.4):
            offset_calls = [
                "lag(<T>) OVER w",
                "lead(<T>, 2, <T>) OVER w",
                f"nth_value(<T>, 2) OVER {framed_window}",
            ]
            boundary_calls = [
                f"first_value(<T>) OVER {framed_window}",
                f"last_value(<T> IGNORE NULLS) OVER {framed_window}",
            ]
            return self.fill_template(
                self.choose(offset_calls + boundary_calls), scope, 0, T=data_type
            )
        range_window = f"({numeric_window} RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING)"
        over = self.choose(
            [framed_window, framed_window, f"({partition})", f"({peer_window})", range_window]
        )
        return self.generate_aggregate(data_type, scope, f" OVER {over}")

    def generate_set_operation(self, data_types, outer, depth):
        operator = self.choose(["UNION", "INTERSECT", "EXCEPT"]) + self.choose(["", " ALL"])
        left, right = (self.generate_query(data_types, outer, depth - 1) for _ in range(2))
        return f"({left}) {operator} ({right})"

    def generate_limit(self, data_types, outer, depth):
        bounds = f"LIMIT {self.choose([0, 1, 2, 5])} OFFSET {self.choose([0, 0, 1, 3])}"
        return (
            f"SELECT * FROM ({self.generate_query(data_types, outer, depth - 1)})"
            f" {self.generate_order_by(data_types)} {bounds}"
        )

    def generate_cte(self, data_types, outer, depth):
        name = f"w{next(self.alias_ids)}"
        a, b = (
            [(f"{name}{side}.c{i}", data_type) for i, data_type in enumerate(data_types)]
            for side in "ab"
        )
        joined = (
            f"{name} AS {name}a LEFT JOIN {name} AS {name}b ON {self.generate_comparison(a, b)}"
        )
        body = self.generate_select(
            [self.generate_value(data_type, a + b, 1) for data_type in data_types], joined
        )
        return f"WITH {name} AS ({self.generate_query(data_types, outer, depth - 1)}) {body}"
