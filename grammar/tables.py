"""The LALR tables that lark computes from mrql.lark, cached as JSON in the user's cache directory.

Computing them takes a second or two, and loading them a few milliseconds.
"""

import contextlib
import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from mrql.common.atomic_write import write_atomically
from mrql.common.user_cache import get_cache_directory

END = "<end>"
_GRAMMAR = Path(__file__).with_name("mrql.lark")
_START_SYMBOLS = ["script", "type"]


class Production(NamedTuple):
    """One alternative of a rule.

    `argument_indices` selects the symbols that `action` receives; None is an omitted `[optional]`.
    """

    rule: str
    length: int
    action: str | None
    argument_indices: list[int | None]


class Tables(NamedTuple):
    """The LALR parse tables.

    `transitions[state][symbol]` is the state to shift to or, if negative, `~production` to reduce
    by. A keyword or operator is its own symbol; other terminals have names such as `<string>`.
    """

    transitions: list[dict[str, int]]
    productions: list[Production]
    terminals: list[str]
    start_states: dict[str, int]
    end_states: dict[str, int]
    conflicts: list[str]


def load_tables() -> Tables:
    directory = get_cache_directory()
    if directory is None:
        return compute_tables()
    version = zlib.crc32(_GRAMMAR.read_bytes() + Path(__file__).read_bytes())
    path = Path(directory, f"grammar-{version:08x}.json")
    with contextlib.suppress(OSError, ValueError):
        transitions, productions, *rest = json.loads(path.read_bytes())
        return Tables(transitions, [Production(*fields) for fields in productions], *rest)
    tables = compute_tables()
    # On a full disk, the next run computes the tables again.
    with contextlib.suppress(OSError), write_atomically(path) as temporary_path:
        Path(temporary_path).write_text(json.dumps(tables, separators=(",", ":")))
    return tables


def compute_tables() -> Tables:
    from lark.common import ParserConf
    from lark.load_grammar import load_grammar
    from lark.parsers.lalr_analysis import LALR_Analyzer, Shift

    text = _GRAMMAR.read_text("utf-8")
    grammar, _ = load_grammar(text, _GRAMMAR.name, [], False)  # type: ignore[no-untyped-call]
    literal_terminals, rules, _ = grammar.compile(_START_SYMBOLS, set())
    analyzer: Any = LALR_Analyzer(ParserConf(rules, {}, _START_SYMBOLS))
    analyzer.compute_lalr()

    terminals = {s.name: f"<{s.name.lower()}>" for r in rules for s in r.expansion if s.is_term}
    terminals |= {terminal.name: terminal.pattern.value for terminal in literal_terminals} | {
        "$END": END
    }
    rule_indices = {rule: index for index, rule in enumerate(rules)}
    table = analyzer.parse_table
    transitions = [
        {
            terminals.get(symbol, symbol): target if action is Shift else ~rule_indices[target]
            for symbol, (action, target) in table.states[state].items()
        }
        for state in range(len(table.states))
    ]
    conflicts = {
        f"{terminals[symbol.name]} is shifted before reducing {rule.origin.name}"
        for items in analyzer.lr0_itemsets
        for symbol, reducible in items.lookaheads.items()
        if symbol in items.transitions
        for rule in reducible
    }
    return Tables(
        transitions,
        [_convert_rule(rule) for rule in rules],
        sorted(terminals.values()),
        table.start_states,
        table.end_states,
        sorted(conflicts),
    )


def _convert_rule(rule: Any) -> Production:
    symbols = iter(enumerate(rule.expansion))
    argument_indices: list[int | None] = []
    for is_missing in rule.options.empty_indices or [False] * len(rule.expansion):
        if is_missing:
            argument_indices.append(None)
            continue
        index, symbol = next(symbols)
        if rule.options.keep_all_tokens or not (symbol.is_term and symbol.filter_out):
            argument_indices.append(index)
    action = rule.alias and str(rule.alias)
    return Production(str(rule.origin.name), len(rule.expansion), action, argument_indices)
