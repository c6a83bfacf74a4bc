"""Parse and evaluate JSON paths: `$.a[0]`, the JSON Pointer `/a/0`, or a single key."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mrql.common.errors import Error
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.keys.sorting import group_rows
from mrql.runtime.strings.json_values import JsonValues

_STEP_PATTERN = re.compile(
    r"""(?P<deep>\.\*\*|\.\.(?=\[)|\.(?=\.)) | \.(?P<members>\*) | \[(?P<items>\*)\]
    | \."(?P<quoted>(?:\\.|[^"\\])+)" | \.(?P<name>[^.\["][^.\[]*)
    | \[(?:\#?(?P<back>-\d{1,19})|(?P<index>\d{1,19})|\#)\]""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_POINTER_INDEX = re.compile(r"0|[1-9][0-9]{0,18}")


class PathStep(NamedTuple):
    """Selects the object member `key` or the array item `item_index`.

    A wildcard step selects every child of the containers that open with one of `wildcard_brackets`.
    """

    key: str | None = None
    item_index: int | None = None
    wildcard_brackets: bytes = b""
    is_recursive: bool = False  # Matches at any depth, including the container itself.


def _parse_pointer_step(token: str) -> PathStep:
    index = int(token) if _POINTER_INDEX.fullmatch(token) else None
    return PathStep(token.replace("~1", "/").replace("~0", "~"), index)


def _parse_step(match: re.Match[str]) -> PathStep:
    if match["deep"]:
        return PathStep(wildcard_brackets=b"[{", is_recursive=True)
    if match["members"] or match["items"]:
        return PathStep(wildcard_brackets=b"{" if match["members"] else b"[")
    if match["quoted"]:
        return PathStep(re.sub(r'\\(["\\])', r"\1", match["quoted"]))
    number = match["back"] or match["index"]
    return PathStep(match["name"], None if number is None else int(number))


@lru_cache(maxsize=1024)
def parse_path(path: str | int) -> tuple[PathStep, ...]:
    if isinstance(path, int):
        return (PathStep(item_index=path),)
    if not path or path.startswith("/"):
        return tuple(map(_parse_pointer_step, path.split("/")[1:]))
    if not path.startswith("$"):
        return (PathStep(path),)
    steps, position = [], 1
    while position < len(path):
        if (match := _STEP_PATTERN.match(path, position)) is None:
            raise Error(f"cannot read the JSON path at {path[position:][:40]!r}")
        steps.append(_parse_step(match))
        position = match.end()
    if steps and steps[-1].is_recursive:
        steps.append(PathStep(wildcard_brackets=b"[{"))
    return tuple(steps)


def has_wildcard(steps: tuple[PathStep, ...]) -> bool:
    return any(step.wildcard_brackets for step in steps)


def evaluate_path(values: JsonValues, steps: tuple[PathStep, ...]) -> JsonValues:
    """Return the value that `steps` selects in each row. Raise if `steps` has a wildcard."""
    if has_wildcard(steps):
        raise Error("a JSON path with a wildcard must be a single constant")
    for step in steps:
        values = values.get_child(step.key, step.item_index)
    return values


def _expand_children(
    values: JsonValues, row_indices: Ints, brackets: bytes
) -> tuple[JsonValues, Ints]:
    offsets, entries, _ = values.apply_mask(values.starts_with_any(brackets)).list_entries()
    return entries, np.repeat(row_indices, np.diff(offsets))


def evaluate_wildcard_path(
    values: JsonValues, steps: tuple[PathStep, ...]
) -> tuple[Ints, JsonValues]:
    """Return the row offsets and all values that `steps` selects."""
    row_count = len(values.starts)
    row_indices = np.arange(row_count)
    for step in steps:
        if step.is_recursive:
            levels = [(values, row_indices)]
            while len(levels[-1][1]):
                levels.append(_expand_children(*levels[-1], step.wildcard_brackets))
            starts, stops, row_indices = map(
                np.concatenate,
                zip(
                    *((v.starts, v.stops, parent_indices) for v, parent_indices in levels),
                    strict=True,
                ),
            )
            values = JsonValues(values.data, starts, stops)
        elif step.wildcard_brackets:
            values, row_indices = _expand_children(values, row_indices, step.wildcard_brackets)
        else:
            values = values.get_child(step.key, step.item_index)
    matches = np.flatnonzero(values.present)
    offsets, order = group_rows(row_indices[matches], row_count)
    return offsets, values.take(matches[order])
