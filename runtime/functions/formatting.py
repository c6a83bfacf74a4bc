"""String formatting: printf, format, byte sizes and bars."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.expressions import Expr
from mrql.planner.types import BIGINT, BOOLEAN, DOUBLE, UBIGINT, VARCHAR, Type
from mrql.runtime.casts import cast_array
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import zero_nulls
from mrql.runtime.columnar.literals import from_array, to_array
from mrql.runtime.columnar.physical_types import TEXT
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import scalar
from mrql.runtime.expressions.signatures import ANY, ResolvedTypes
from mrql.runtime.strings import text

_MAX_FIELD_WIDTH = 10_000
_PRINTF_FIELD_PATTERN = re.compile(
    r"%%|%(?:(?P<position>[1-9]\d{0,5})\$)?(?P<flags>[-+ #0,_]*)(?P<width>\d*)"
    r"(?:\.(?P<precision>\d*))?(?:hh|ll|[hlLjzt])?(?P<conversion>[a-zA-Z])|%",
    re.ASCII,
)
_FORMAT_FIELD_PATTERN = re.compile(
    r"\{\{|\}\}|\{(?P<position>\d{1,6})?(?::(?:(?P<fill>[^{}])?(?P<align>[<>^=]))?"
    r"(?P<flags>[-+ ]?[,_]?#?0?)(?P<width>\d*)(?P<group>[,_]?)(?:\.(?P<precision>\d+))?"
    r"(?P<conversion>[a-zA-Z%]?))?\}|[{}]",
    re.ASCII,
)


class _FormatField(NamedTuple):
    """The format of one argument, as the components of a Python format specification."""

    argument_index: int
    align: str
    flags: str
    width: str
    precision: str | None
    conversion: str

    @property
    def spec(self) -> str:
        flags = "".join(flag for flag in "+ #0" if flag in self.flags).replace("+ ", "+")
        grouping = next((separator for separator in ",_" if separator in self.flags), "")
        precision = "" if self.precision is None else f".{self.precision or 0}"
        return f"{self.align}{flags}{self.width}{grouping}{precision}{self.conversion}"


def _parse_printf_field(match: re.Match[str], auto_indices: Iterator[int]) -> _FormatField:
    flags, conversion = match["flags"], match["conversion"].replace("i", "d")
    align = "<" if "-" in flags else "" if "0" in flags or not match["width"] else ">"
    argument_index = int(match["position"]) - 1 if match["position"] else next(auto_indices)
    flags = flags.replace("0", "") if align else flags
    return _FormatField(
        argument_index, align, flags, match["width"], match["precision"], conversion
    )


def _parse_format_field(match: re.Match[str], auto_indices: Iterator[int]) -> _FormatField:
    groups = match.groupdict("")
    argument_index = int(match["position"]) if match["position"] else next(auto_indices)
    align, flags = groups["fill"] + groups["align"], groups["flags"] + groups["group"]
    return _FormatField(
        argument_index, align, flags, groups["width"], match["precision"], groups["conversion"]
    )


@lru_cache(maxsize=256)
def _parse_template(template: str, is_printf: bool) -> list[str | _FormatField]:
    pattern, parse_field = (
        (_PRINTF_FIELD_PATTERN, _parse_printf_field)
        if is_printf
        else (_FORMAT_FIELD_PATTERN, _parse_format_field)
    )
    segments: list[str | _FormatField] = []
    auto_indices, position = itertools.count(), 0
    for match in pattern.finditer(template):
        if len(match[0]) == 1:
            raise Error(f"cannot read the format at {template[match.start() :][:20]!r}")
        is_escape = match[0] in ("%%", "{{", "}}")
        segments.append(template[position : match.start() + is_escape])
        position = match.end()
        if not is_escape:
            if any(
                len(n) > 9 or int(n) > _MAX_FIELD_WIDTH
                for n in filter(None, match.group("width", "precision"))
            ):
                raise Error(f"a format's width and precision may be at most {_MAX_FIELD_WIDTH:,}")
            segments.append(parse_field(match, auto_indices))
    return [segment for segment in (*segments, template[position:]) if segment]


def _get_allowed_conversions(data_type: Type, is_printf: bool) -> str:
    if data_type == VARCHAR:
        return "s"
    return "eEfFgG" if data_type == DOUBLE else "dxXoc" + ("u" if is_printf else "b")


def _format_argument(call: Invocation, field: _FormatField, is_printf: bool) -> Array:
    if field.argument_index + 1 >= len(call.arguments):
        raise Error("the format has more fields than there are arguments")
    array, data_type = (
        call.arguments[field.argument_index + 1],
        call.argument_types[field.argument_index + 1],
    )
    if data_type == BOOLEAN:
        target_type = VARCHAR if field.conversion in ("", "s") else BIGINT
        array, data_type = (
            cast_array(array, data_type, target_type, call.context.settings),
            target_type,
        )
    if field.conversion not in _get_allowed_conversions(data_type, is_printf):
        raise Error(
            f"the format '{field.conversion}' does not take a {data_type}", hint="add a CAST"
        )
    if data_type != DOUBLE and field.spec in ("", "s", "d"):
        return cast_array(array, data_type, VARCHAR, call.context.settings)
    if is_printf and data_type == BIGINT and field.conversion in "uxXo":
        array, data_type = array.view("uint64"), UBIGINT
    field = field._replace(conversion=field.conversion.replace("u", "d"))
    if is_printf and data_type.is_integer and field.precision is not None:
        return _format_with_min_digits(array, data_type, field)
    return _format_with_spec(array, data_type, field.spec)


def _format_with_min_digits(array: Array, data_type: Type, field: _FormatField) -> Array:
    """For an integer, printf's precision is the minimum number of digits."""
    flags = "".join(flag for flag in field.flags if flag in "-+ #")
    template = f"%{flags}{field.width}.{field.precision}{field.conversion}"
    return _format_elements(array, data_type, template.__mod__)


def _format_with_spec(array: Array, data_type: Type, spec: str) -> Array:
    try:
        return _format_elements(array, data_type, f"{{:{spec}}}".format)
    except (ValueError, OverflowError) as error:
        raise Error(f"cannot format a {data_type} as '{spec}': {str(error).lower()}") from None


def _format_elements(array: Array, data_type: Type, format_value: Callable[[object], str]) -> Array:
    valid = arrays.get_validity(array)
    array = pc.coalesce(array, to_array(["" if data_type == VARCHAR else 0], data_type)[0])
    return text.from_bytes(map(str.encode, map(format_value, from_array(array, data_type))), valid)


def _infer_format_types(arguments: Sequence[Expr]) -> ResolvedTypes:
    def widen_type(data_type: Type) -> Type:
        if data_type.is_integer:
            return data_type if data_type.name in ("HUGEINT", "UBIGINT") else BIGINT
        return DOUBLE if data_type.is_numeric else data_type if data_type == BOOLEAN else VARCHAR

    return ResolvedTypes([widen_type(argument.type) for argument in arguments], VARCHAR)


@scalar(
    "printf",
    [VARCHAR],
    rest=ANY,
    returns=_infer_format_types,
    constant_args=[0],
    can_raise=True,
    help="The values formatted by a template with fields such as `%s`, `%05d` and `%.2f`.",
)
@scalar(
    "format",
    [VARCHAR],
    rest=ANY,
    returns=_infer_format_types,
    constant_args=[0],
    can_raise=True,
    help="The values formatted by a template with fields such as `{}`, `{1:>8}` and `{:,.2f}`.",
)
def format_values(call: Invocation, template: str, *values: Array) -> Array:
    is_printf = call.expr.name == "printf"
    segments = [
        segment if isinstance(segment, str) else _format_argument(call, segment, is_printf)
        for segment in _parse_template(template, is_printf)
    ]
    empty_strings = arrays.from_text_parts(
        np.zeros(call.length + 1, np.int64), np.zeros(0, np.uint8), call.valid
    )
    return text.concatenate_rows([empty_strings, *segments])


def _format_size(call: Invocation, count: Array, base: int, units: list[str]) -> Array:
    numbers = arrays.get_values(count)
    sizes = np.abs(numbers).view(np.uint64)
    powers = np.array([base**power for power in range(len(units) + 1)], np.uint64)
    unit_indices = powers[1:].searchsorted(sizes, side="right")
    integer_part, remainder = np.divmod(
        sizes // powers[np.maximum(unit_indices - 1, 0)], np.uint64(base)
    )
    digits = [
        np.where(unit_indices > 0, integer_part, sizes),
        remainder * np.uint64(10) // np.uint64(base),
    ]
    integer_text, tenths = (
        arrays.from_values(part, valid=call.valid).cast(TEXT) for part in digits
    )
    unit_names = to_array([" byte", " bytes", *(f" {unit}" for unit in units)], VARCHAR)
    fraction = pc.if_else(
        arrays.from_values(unit_indices > 0),
        text.concatenate_rows([".", tenths]),
        text.make_scalar(""),
    )
    sign = arrays.take(to_array(["", "-"], VARCHAR), (numbers < 0).astype(np.int64))
    return text.concatenate_rows(
        [sign, integer_text, fraction, arrays.take(unit_names, unit_indices + (sizes != 1))]
    )


@scalar("format_bytes formatreadablesize", [BIGINT], returns=VARCHAR)
def format_bytes(call: Invocation, count: Array) -> Array:
    """A number of bytes in KiB, MiB and so on."""
    return _format_size(call, count, 1024, ["KiB", "MiB", "GiB", "TiB", "PiB"])


@scalar("formatreadabledecimalsize", [BIGINT], returns=VARCHAR)
def format_decimal_bytes(call: Invocation, count: Array) -> Array:
    """A number of bytes in kB, MB and so on."""
    return _format_size(call, count, 1000, ["kB", "MB", "GB", "TB", "PB"])


@scalar("bar", [DOUBLE] * 3, [DOUBLE] * 4, returns=VARCHAR, constant_args=[3], can_raise=True)
def bar(call: Invocation, value: Array, low: Array, high: Array, width: float = 80.0) -> Array:
    """A bar of up to `width` blocks that shows where the value lies from `low` to `high`."""
    if not 1 <= width <= 1000:
        raise Error("the width of a bar must be from 1 to 1000")
    x, lows, highs = (arrays.get_values(column) for column in (value, low, high))
    with np.errstate(all="ignore"):
        blocks = np.where(x >= highs, width, width * (x - lows) / (highs - lows))
    blocks = zero_nulls(np.where((x > lows) & ~np.isnan(highs), blocks, 0), call.valid)
    call.raise_if_any(~np.isfinite(blocks), "the length of a bar must be finite")
    full_blocks, eighths = np.divmod((blocks * 8).astype(np.int64), 8)
    spaces = np.maximum(int(width) - full_blocks - (eighths > 0), 0)
    filled, padding = (
        pc.binary_repeat(text.make_scalar(block), arrays.from_values(counts, valid=call.valid))
        for block, counts in (("█", full_blocks), (" ", spaces))
    )
    return text.concatenate_rows(
        [filled, arrays.take(to_array(["", *"▏▎▍▌▋▊▉"], VARCHAR), eighths), padding]
    )
