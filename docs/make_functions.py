"""Write docs/functions.md from the registries: python docs/make_functions.py"""

import itertools
from collections.abc import Iterator
from pathlib import Path

from mrql.planner.types import Type
from mrql.runtime.aggregates import registry as aggregates
from mrql.runtime.expressions import registry as scalars
from mrql.runtime.expressions.registry import ReferenceEntry
from mrql.runtime.expressions.signatures import ANY, INTEGERS, NUMBERS, format_pattern

PAGE_PATH = Path(__file__).with_name("functions.md")

INTRODUCTION = """\
# Functions

`python docs/make_functions.py` writes this page from the functions' definitions.

A function that DuckDB also has means the same here. A NULL argument gives NULL unless the
description says otherwise. `T`, `K` and `V` each stand for any one type, `number` for any numeric
type and `integer` for any integer type. Where no result type is shown, it follows from the
arguments.
"""

# Each section's heading, and the modules that it covers.
SECTIONS = {
    "Operators on numbers": ["arithmetic"],
    "Rounding and mathematics": ["rounding", "math"],
    "Conditions": ["conditional"],
    "Making and formatting dates": ["date_constructors"],
    "Parts of dates": ["date_parts"],
    "Date arithmetic": ["date_arithmetic", "date_buckets"],
    "Text": ["text", "formatting", "similarity", "paths"],
    "Patterns": ["patterns"],
    "Words": ["tokenization"],
    "Encodings and hashes": ["encodings", "hashes"],
    "Lists": ["lists", "list_search", "series", "list_aggregates"],
    "Structs and maps": ["structs", "maps"],
    "JSON": ["json", "json_trees"],
}


def format_signatures(entry: ReferenceEntry) -> list[str]:
    """Format the signatures of `entry`, merging those that differ only in a numeric type."""
    name = entry.names[0]
    return_suffixes = {}
    for signature in entry.signatures:
        has_return_type = isinstance(signature.returns, Type) and signature.returns != ANY
        return_suffixes[signature.format_signature(name)] = (
            f" → {format_pattern(signature.returns)}" if has_return_type else ""
        )
    for placeholder, data_types in (("number", NUMBERS), ("integer", INTEGERS)):
        for call in [
            call
            for call in return_suffixes
            if str(data_types[0]) in call and f"U{data_types[0]}" not in call
        ]:
            family = [
                call.replace(str(data_types[0]), format_pattern(data_type))
                for data_type in data_types
            ]
            if all(member in return_suffixes for member in family):
                return_suffixes[call.replace(str(data_types[0]), placeholder)] = return_suffixes[
                    call
                ]
                return_suffixes = {
                    other: result
                    for other, result in return_suffixes.items()
                    if other not in family
                }
    lines = (call + result for call, result in return_suffixes.items())
    return [line.replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ") for line in lines]


def render_row(entry: ReferenceEntry) -> str:
    aliases = ", ".join(f"`{name}`" for name in entry.names[1:])
    cells = (
        "<br>".join(f"`{call}`" for call in format_signatures(entry)),
        entry.help + (f" Also {aliases}." if aliases else ""),
    )
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def group_sections() -> Iterator[tuple[str, list[ReferenceEntry]]]:
    """A module not in `SECTIONS`, such as an aggregate module, gets a section named after it."""
    by_topic: dict[str, list[ReferenceEntry]] = {}
    for entry in [*scalars.get_reference_entries(), *aggregates.get_descriptions()]:
        by_topic.setdefault(entry.topic, []).append(entry)
    for heading, topics in SECTIONS.items():
        yield heading, [*itertools.chain.from_iterable(by_topic.pop(topic) for topic in topics)]
    for topic in sorted(by_topic):
        yield topic.replace("_", " ").capitalize(), by_topic[topic]


def render_page() -> str:
    lines = [INTRODUCTION]
    for heading, entries in group_sections():
        rows = sorted(map(render_row, entries), key=lambda line: line.lower())
        lines += [f"## {heading}\n", "| Call | Result |", "|---|---|", *rows, ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
