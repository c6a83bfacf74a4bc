"""The named options of a table function or of COPY."""

from collections.abc import Mapping
from typing import Any

from mrql.common.errors import Error, suggest_name
from mrql.planner.expressions import Literal

_BOOLEAN_VALUES = {"true": True, "1": True, "false": False, "0": False}


class Options:
    """Each getter takes an option's aliases. `reject_unknown` raises for any unrequested option."""

    def __init__(self, owner_name: str, literals: Mapping[str, Literal]) -> None:
        self._owner_name = owner_name
        self._literals = {name.lower(): literal for name, literal in literals.items()}
        self._known_names: set[str] = set()

    def __repr__(self) -> str:
        return repr(sorted(self._literals.items()))

    def get_literal(self, *names: str) -> Literal | None:
        self._known_names.update(names)
        matches = [name for name in names if name in self._literals]
        if len(matches) > 1:
            raise Error(f"{matches[0]} and {matches[1]} are the same option of {self._owner_name}")
        if matches and self._literals[matches[0]].value is None:
            raise self.make_value_error(matches[0], "a value, not NULL")
        return self._literals[matches[0]] if matches else None

    def get_text(self, *names: str) -> str | None:
        literal = self.get_literal(*names)
        if literal is not None and not literal.type.is_text:
            raise self.make_value_error(names[0], "text")
        return None if literal is None else str(literal.value)

    def get_character(self, name: str) -> str | None:
        """Return one ASCII character or the empty string; None if the option is absent."""
        value = self.get_text(name)
        if value and (len(value) > 1 or not value.isascii() or value in "\r\n"):
            raise self.make_value_error(name, "one ASCII character")
        return value

    def get_delimiter(self, quote: str) -> str | None:
        value = self.get_text("delim", "sep", "delimiter")
        if value is not None and (not value or set(value) & {quote, "\r", "\n"}):
            raise self.make_value_error("delim", "text with no quote or line break in it")
        return value and value.replace("\\t", "\t")

    def get_choice(self, name: str, *allowed: str) -> str | None:
        value = self.get_text(name)
        if value is not None and value.lower() not in allowed:
            raise self.make_value_error(name, f"one of {', '.join(allowed)}")
        return value and value.lower()

    def get_flag(self, *names: str) -> bool | None:
        if (literal := self.get_literal(*names)) is None:
            return None
        if (value := _BOOLEAN_VALUES.get(str(literal.value).lower())) is None:
            raise self.make_value_error(names[0], "true or false")
        return value

    def get_integer(self, *names: str, minimum: int = 0) -> int | None:
        if (literal := self.get_literal(*names)) is None:
            return None
        has_valid_type = literal.type.is_integer or literal.type.is_text
        digits = str(literal.value).removeprefix("-")
        if not (
            has_valid_type
            and digits.isdecimal()
            and len(digits) < 19
            and int(literal.value) >= minimum
        ):
            raise self.make_value_error(names[0], f"an integer, at least {minimum}")
        return int(literal.value)

    def get_text_list(self, *names: str) -> tuple[str, ...] | None:
        """Accept a string or a list of strings."""
        if (literal := self.get_literal(*names)) is None:
            return None
        return self._require_texts(names[0], get_literal_items(literal), "text or a list of text")

    def get_text_mapping(self, *names: str) -> dict[str | int, str] | None:
        """Accept a struct of strings, keyed by name, or a list of strings, keyed by position."""
        if (literal := self.get_literal(*names)) is None:
            return None
        keys = literal.type.field_names
        values = literal.value if keys else get_literal_items(literal)
        texts = self._require_texts(
            names[0], values, "a struct such as {'id': 'VARCHAR'}, or a list"
        )
        return dict(zip(keys or range(len(texts)), texts, strict=True))

    def make_value_error(self, name: str, expected: str) -> Error:
        return Error(f"the option {name} of {self._owner_name} must be {expected}")

    def reject_unknown(self) -> None:
        for name in self._literals:
            if name not in self._known_names:
                hint = suggest_name(name, self._known_names)
                if hint is None and self._known_names:
                    hint = f"it has {', '.join(sorted(self._known_names))}"
                raise Error(f'{self._owner_name} has no option "{name}"', hint=hint)

    def _require_texts(self, name: str, values: tuple[Any, ...], expected: str) -> tuple[str, ...]:
        if not all(isinstance(value, str) for value in values):
            raise self.make_value_error(name, expected)
        return values


def get_literal_items(literal: Literal) -> tuple[Any, ...]:
    """Return the items of a list literal, or a 1-tuple of any other literal's value."""
    is_list = literal.type.name == "LIST" and literal.value is not None
    return literal.value if is_list else (literal.value,)
