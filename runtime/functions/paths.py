"""File path components. `separators` is 'both_slash', 'forward_slash' or 'backslash'."""

import numpy as np

from mrql.planner.types import BOOLEAN, VARCHAR, make_list_type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import scalar
from mrql.runtime.kernels.array_types import Bytes, Ints
from mrql.runtime.strings import regex, text

_PATH_SIGNATURES = ([VARCHAR], [VARCHAR, VARCHAR])
_SEPARATOR_CHARACTERS = {"forward_slash": "/", "system": "/", "backslash": "\\"}


def _compile_path_regex(pattern: str, separators: str | None) -> regex.Regex:
    """Compile `pattern`, replacing each slash (within brackets) with the separator characters."""
    return regex.compile_regex(
        pattern.replace("/", regex.escape_literal(_get_separator_characters(separators))), "s"
    )


def _get_separator_characters(separators: str | None) -> str:
    return _SEPARATOR_CHARACTERS.get(separators or "", "/\\")


def _find_last(data: Bytes, offsets: Ints, characters: str) -> Ints:
    """Return the index of the last of `characters` in `data` before each row's end, or -1."""
    indices = np.flatnonzero(np.logical_or.reduce([data == byte for byte in characters.encode()]))
    return np.append(-1, indices)[indices.searchsorted(offsets[1:])]


@scalar(
    "parse_filename",
    *_PATH_SIGNATURES,
    [VARCHAR, BOOLEAN],
    [VARCHAR, BOOLEAN, VARCHAR],
    returns=VARCHAR,
    constant_args=[1, 2],
    strict=False,
)
def parse_filename(
    call: Invocation,
    path: Array,
    trim_extension: bool | str | None = False,
    separators: str | None = None,
) -> Array:
    """The last component of a path; with true, without its extension."""
    if isinstance(trim_extension, str):
        return parse_filename(call, path, False, trim_extension)
    offsets, data = text.get_buffers(path)
    name_starts = _find_last(data, offsets, _get_separator_characters(separators)) + 1
    starts, stops = np.maximum(name_starts, offsets[:-1]), offsets[1:]
    if trim_extension:
        dot_indices = _find_last(data, offsets, ".")
        stops = np.where(dot_indices >= starts, dot_indices, stops)
    return text.extract_spans(data, starts, stops, arrays.get_validity(path))


@scalar("parse_dirname", *_PATH_SIGNATURES, returns=VARCHAR, constant_args=[1], strict=False)
def parse_dirname(call: Invocation, path: Array, separators: str | None = None) -> Array:
    """The first directory of a path."""
    pattern = _compile_path_regex("^(?:([/]).*|([^/]*)[/].*|.*)$", separators)
    return pattern.replace_all(path, r"\1\2")


@scalar("parse_dirpath", *_PATH_SIGNATURES, returns=VARCHAR, constant_args=[1], strict=False)
def parse_dirpath(call: Invocation, path: Array, separators: str | None = None) -> Array:
    """All of a path before its last separator."""
    return _compile_path_regex("^(?:([/])|(.*)[/].*|.*)$", separators).replace_all(path, r"\1\2")


@scalar(
    "parse_path",
    *_PATH_SIGNATURES,
    returns=make_list_type(VARCHAR),
    constant_args=[1],
    strict=False,
)
def parse_path(call: Invocation, path: Array, separators: str | None = None) -> Array:
    """The list of a path's components."""
    return _compile_path_regex("^[/]|[^/]+", separators).extract_all(path, [0])[0].to_array()
