"""Every overload of every scalar function, compared with DuckDB, on columns and on constants."""

import itertools
import os
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.expressions import Call, Cast, walk_expr
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.expressions import registry
from mrql.runtime.expressions.signatures import ANY, ANY_DECIMAL, ANY_STRUCT, K, T, V
from tests.support import function_cases as cases
from tests.support.signature_values import (
    ERROR_MARKER,
    EnginePair,
    get_edge_texts,
    is_same_text,
    quote_literal,
    sample_rows,
)

ROW_COUNT = int(os.environ.get("MRQL_FUNCTION_ROWS", "30"))
DECIMALS = [
    types.make_decimal_type(4, 2),
    types.make_decimal_type(18, 3),
    types.make_decimal_type(30, 10),
]
STRUCT = types.make_struct_type([("a", types.INTEGER), ("b", types.VARCHAR)])

SIGNATURES = {}
for reference_entry in registry.get_reference_entries():
    SIGNATURES.setdefault(reference_entry.names[0], []).extend(reference_entry.signatures)


@pytest.fixture(scope="module")
def pair():
    return EnginePair("America/New_York")


def instantiate_pattern(pattern, generic, decimal):
    if pattern in (ANY, T, K, V):
        return generic
    if pattern == ANY_STRUCT:
        return generic if generic.name == "STRUCT" else STRUCT
    if pattern == ANY_DECIMAL:
        return decimal
    return replace(
        pattern, children=tuple(instantiate_pattern(c, generic, decimal) for c in pattern.children)
    )


def list_argument_types(name):
    generics = cases.GENERIC_TYPES.get(name, [types.INTEGER, types.VARCHAR])
    combinations = {}
    for signature in SIGNATURES[name]:
        extra_count = 0 if signature.rest is None else 2
        patterns = signature.parameters + (signature.rest,) * extra_count
        for generic, decimal in itertools.product(generics, DECIMALS):
            combinations[
                tuple(instantiate_pattern(pattern, generic, decimal) for pattern in patterns)
            ] = None
        if patterns == (ANY_DECIMAL, ANY_DECIMAL):
            combinations |= dict.fromkeys(itertools.permutations(DECIMALS, 2))
    return list(combinations)


def get_value_pools(name, data_types):
    overrides = cases.ARGUMENT_VALUES.get(name, {})
    return [
        overrides.get((index, data_type.name)) or overrides.get(index) or get_edge_texts(data_type)
        for index, data_type in enumerate(data_types)
    ]


def format_sql_call(name, arguments):
    template = cases.DUCKDB_TEMPLATES.get((name, len(arguments)))
    return template.format(*arguments) if template else f'"{name}"({", ".join(arguments)})'


def dictionary_encode_batch(batch):
    """Return the rows of `batch` repeated three times, with text dictionary-encoded."""
    row_indices = np.tile(np.arange(batch.length), 3)
    columns = {
        c: arrays.make_dictionary_array(row_indices, batch[c])
        if c.type.is_text
        else arrays.take(batch[c], row_indices)
        for c in batch.columns
    }
    return Batch(columns, len(row_indices))


def can_raise(expr):
    return any(
        isinstance(e, Cast) or (isinstance(e, Call) and e.can_raise) for e in walk_expr(expr)
    )


def is_exempt(name, data_types, row, value):
    rules = [cases.DUCKDB_BUGS, *([cases.DUCKDB_ONLY_ERRORS] if value == ERROR_MARKER else [])]
    return any(name in rule and rule[name](data_types, row) for rule in rules)


class CallComparison:
    """One call on `rows`, compared with DuckDB. `constants` maps argument indices to literals."""

    def __init__(self, pair, name, data_types, constants, rows):
        self.pair, self.name, self.data_types, self.rows = pair, name, data_types, rows
        self.constants = constants
        arguments = [f"c{index}" for index in range(len(data_types))]
        for index, text in constants.items():
            arguments[index] = f"{quote_literal(text)}::{data_types[index]}"
        self.sql = format_sql_call(name, arguments)
        if name in cases.UNORDERED_RESULTS:
            self.sql = f"list_sort({self.sql})"
        self.type_name, self.expected = pair.evaluate_in_duckdb(self.sql, data_types, rows)
        self.batch = pair.make_batch(data_types, rows)

    def resolve_call(self, constants):
        arguments = list(self.batch.columns)
        for index, text in constants.items():
            arguments[index] = self.pair.make_literal(text, self.data_types[index])
        expr = registry.resolve_function(self.name, arguments)
        return (
            registry.make_call("list_sort", expr) if self.name in cases.UNORDERED_RESULTS else expr
        )

    def find_differences(self):
        label = f"{self.sql} of {', '.join(map(str, self.data_types))}"
        try:
            expr = self.resolve_call(self.constants)
        except Error as error:
            if set(self.expected) - {ERROR_MARKER, None}:
                yield f"{label} fails to bind: {error.message}"
            return
        expected_type = cases.RESULT_TYPES.get((self.name, self.type_name), self.type_name)
        if expected_type not in (None, "NULL", str(expr.type)):
            yield f"{label} is a {expr.type}, not a {expected_type}"
        expected = {
            index: cases.apply_range_limits(value, expr.type)
            for index, value in enumerate(self.expected)
            if not is_exempt(self.name, self.data_types, self.rows[index], value)
        }
        if ERROR_MARKER in expected.values() and not can_raise(expr):
            yield f"{label} can fail, but does not declare can_raise"
        for mode, variant, batch, indices in self.generate_variants(expr, expected):
            for index, value in zip(
                indices, self.pair.evaluate_in_mrql(variant, batch), strict=True
            ):
                if not is_same_text(value, expected[index], expr.type):
                    yield f"{label} {mode} {self.rows[index]}: {value!r}, not {expected[index]!r}"

    def generate_variants(self, expr, expected):
        """Yield (name, call, batch, row indices) for each representation of the arguments."""
        succeeding = [index for index, value in expected.items() if value != ERROR_MARKER]
        failing = [index for index, value in expected.items() if value == ERROR_MARKER][
            : ROW_COUNT // 6
        ]
        for indices in filter(None, (succeeding, failing)):
            yield "as columns", expr, self.batch.take(np.array(indices)), indices
        if not succeeding:
            return
        if any(data_type.is_text for data_type in self.data_types):
            yield (
                "as dictionaries",
                expr,
                dictionary_encode_batch(self.batch.take(np.array(succeeding))),
                succeeding * 3,
            )
        column_indices = [
            index for index in range(len(self.data_types)) if index not in self.constants
        ]
        rng = random.Random(self.sql)
        for positions in [
            *([index] for index in column_indices if len(column_indices) > 1),
            column_indices,
        ]:
            row = self.rows[rng.choice(succeeding)]
            constant_call = self.resolve_call(
                self.constants | {index: row[index] for index in positions}
            )
            matching = [i for i in succeeding if all(self.rows[i][p] == row[p] for p in positions)]
            yield (
                f"with {positions} constant",
                constant_call,
                self.batch.take(np.array(matching)),
                matching,
            )


@pytest.mark.parametrize("name", [n for n in SIGNATURES if n not in cases.TESTED_ELSEWHERE])
def test_function_matches_duckdb(pair, name):
    differences, expected_values = [], set()
    for data_types in cases.ARGUMENT_TYPES.get(name) or list_argument_types(name):
        pools = get_value_pools(name, data_types)
        constant_indices = [
            index for index, pool in enumerate(pools) if isinstance(pool, cases.Constants)
        ]
        for constant_values in itertools.product(*(pools[index] for index in constant_indices)):
            constants = dict(zip(constant_indices, constant_values, strict=True))
            case_pools = [
                [constants[i]] if i in constants else pool for i, pool in enumerate(pools)
            ]
            rows = sample_rows(case_pools, ROW_COUNT, f"{name}{constant_values}")
            comparison = CallComparison(pair, name, data_types, constants, rows)
            differences += comparison.find_differences()
            expected_values.update(comparison.expected)
    assert expected_values - {ERROR_MARKER, None}, (
        "DuckDB gave no value to compare: see function_cases.py"
    )
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize("name", sorted(cases.TESTED_ELSEWHERE))
def test_function_without_duckdb_equivalent_has_another_test(name):
    assert name in SIGNATURES
    test_sources = (path.read_text() for path in Path(__file__).parents[1].rglob("test_*.py"))
    assert any(f"{name}(" in text for text in test_sources)
