"""Resolve Python annotations to a SQL type, nullability and record class."""

import collections.abc as abc
import dataclasses
import datetime
import inspect
import typing
from dataclasses import replace
from decimal import Decimal
from types import NoneType
from typing import Any

import pyarrow as pa

from mrql.common.errors import Error
from mrql.common.records import record
from mrql.planner import types
from mrql.planner.types import Type
from mrql.runtime.casts.type_names import parse_sql_type
from mrql.runtime.expressions.signatures import ANY
from mrql.runtime.udf.type_aliases import expand_alias, get_alias

_SCALAR_TYPES: dict[Any, Type] = {
    bool: types.BOOLEAN,
    int: types.BIGINT,
    float: types.DOUBLE,
    str: types.VARCHAR,
    bytes: types.BLOB,
    Decimal: types.make_decimal_type(types.MAX_PRECISION, 10),
    datetime.date: types.DATE,
    datetime.time: types.TIME,
    datetime.datetime: types.TIMESTAMP,
    datetime.timedelta: types.INTERVAL,
}
_LIST_ORIGINS = (list, abc.Sequence, abc.Iterable, abc.Collection)
_MAP_ORIGINS = (dict, abc.Mapping, abc.MutableMapping, typing.get_origin(typing.Counter[str]))
_ITERABLE_ORIGINS = (*_LIST_ORIGINS, abc.Iterator, abc.Generator)


@record(slots=True)
class AnnotatedType:
    """A SQL type with its nullability and Python representation.

    `record_class` is the Python class of a struct or list; None means `dict` or `list`.
    If `accepts_family`, an argument of the same type family, such as a DECIMAL of any scale, is
    passed without a cast.
    """

    type: Type
    nullable: bool = False
    children: tuple[AnnotatedType, ...] = ()
    record_class: Any = None
    accepts_family: bool = False

    @classmethod
    def from_type(cls, data_type: Type) -> AnnotatedType:
        return cls(data_type, True, tuple(map(cls.from_type, data_type.children)))

    def with_children(self, children: abc.Iterable[AnnotatedType]) -> AnnotatedType:
        children = tuple(children)
        data_type = replace(self.type, children=tuple(child.type for child in children))
        return replace(self, type=data_type, children=children)

    def specialize_for(self, argument_type: Type) -> AnnotatedType:
        """Resolve ANY and `accepts_family` types, recursively, against `argument_type`."""
        if self.type == ANY:
            return replace(AnnotatedType.from_type(argument_type), nullable=self.nullable)
        if self.accepts_family and _get_type_family(argument_type) == _get_type_family(self.type):
            return replace(self, type=argument_type)
        if argument_type.name != self.type.name or len(argument_type.children) != len(
            self.children
        ):
            return self.with_children(child.specialize_for(types.NULL) for child in self.children)
        types_by_name = {name.lower(): data_type for name, data_type in argument_type.fields}
        names = [name.lower() for name in self.type.field_names]
        has_all_fields = bool(names) and all(name in types_by_name for name in names)
        child_types = (
            [types_by_name[name] for name in names] if has_all_fields else argument_type.children
        )
        specialized = self.with_children(
            map(AnnotatedType.specialize_for, self.children, child_types, strict=True)
        )
        if self.record_class is tuple and argument_type.field_names:
            return replace(
                specialized, type=replace(specialized.type, field_names=argument_type.field_names)
            )
        return specialized


def _get_type_family(data_type: Type) -> str:
    return "INTEGER" if data_type.is_integer else data_type.name.removesuffix("TZ")


def parse_annotated_type(text: str) -> AnnotatedType:
    return AnnotatedType.from_type(parse_sql_type(text))


def resolve_annotation(annotation: Any, ancestors: tuple[Any, ...] = ()) -> AnnotatedType:
    if (alias := get_alias(annotation)) is not None:
        if annotation in ancestors:
            raise Error(f"{alias.__name__} is recursive; SQL types cannot be recursive")
        return resolve_annotation(expand_alias(annotation), (*ancestors, annotation))
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        type_names = [metadata for metadata in arguments[1:] if isinstance(metadata, str)]
        if not type_names:
            return resolve_annotation(arguments[0], ancestors)
        nullable = NoneType in typing.get_args(expand_alias(arguments[0]))
        return replace(parse_annotated_type(type_names[0]), nullable=nullable)
    if origin is typing.Union and len(non_none := set(arguments) - {NoneType}) == 1:
        return replace(resolve_annotation(non_none.pop(), ancestors), nullable=True)
    if origin is typing.Literal and len(classes := set(map(type, arguments))) == 1:
        return resolve_annotation(classes.pop())
    if annotation in (Any, object, pa.Array):
        return AnnotatedType(ANY, nullable=True)
    if origin is None:
        return _resolve_class(getattr(annotation, "__supertype__", annotation), ancestors)
    if origin is tuple and arguments[1:] == (...,):
        return AnnotatedType(Type("LIST"), record_class=tuple).with_children(
            [resolve_annotation(arguments[0], ancestors)]
        )
    children = [resolve_annotation(argument, ancestors) for argument in arguments]
    if origin in _LIST_ORIGINS and len(children) == 1:
        return AnnotatedType(Type("LIST")).with_children(children)
    if origin in _MAP_ORIGINS and children:
        return AnnotatedType(Type("MAP")).with_children([*children, resolve_annotation(int)][:2])
    if origin is tuple and children:
        return _make_struct([f"col{index}" for index in range(len(children))], children, tuple)
    raise _make_unsupported_error(annotation)


def _resolve_class(cls: Any, ancestors: tuple[Any, ...]) -> AnnotatedType:
    if not isinstance(cls, type):
        raise _make_unsupported_error(cls)
    if cls in _SCALAR_TYPES:
        return AnnotatedType(_SCALAR_TYPES[cls], accepts_family=True)
    if cls in ancestors:
        raise Error(f"{cls.__name__} is recursive; SQL types cannot be recursive")
    hints = resolve_type_hints(cls)
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    else:
        names = list(hints if typing.is_typeddict(cls) else getattr(cls, "_fields", ()))
    if not names or not hints.keys() >= set(names):
        raise _make_unsupported_error(cls)
    children = [resolve_annotation(hints[name], (*ancestors, cls)) for name in names]
    return _make_struct(names, children, None if typing.is_typeddict(cls) else cls)


def _make_struct(
    names: list[str], children: list[AnnotatedType], record_class: Any
) -> AnnotatedType:
    return AnnotatedType(
        Type("STRUCT", field_names=tuple(names)), record_class=record_class
    ).with_children(children)


def _make_unsupported_error(annotation: Any) -> Error:
    hint = (
        "use bool, int, float, str, bytes, Decimal, a date or time, list[…], dict[…, …], "
        "or a NamedTuple, dataclass or TypedDict of those"
    )
    return Error(f"{inspect.formatannotation(annotation)} has no SQL type", hint=hint)


def resolve_item_annotation(annotation: Any) -> AnnotatedType:
    """Resolve the item type of an iterable `annotation`, such as Iterator[str]."""
    annotation = expand_alias(annotation)
    if typing.get_origin(annotation) not in _ITERABLE_ORIGINS or not typing.get_args(annotation):
        raise Error(f"expected Iterator[…], not {inspect.formatannotation(annotation)}")
    return resolve_annotation(typing.get_args(annotation)[0])


def resolve_type_hints(target: Any) -> dict[str, Any]:
    """Return the type hints of `target`. String annotations may refer to closure variables."""
    local_names = {target.__name__: target} if isinstance(target, type) else {}
    if inspect.isfunction(unwrapped := inspect.unwrap(target)) and unwrapped.__closure__:
        local_names = dict(inspect.getclosurevars(unwrapped).nonlocals)
    try:
        return typing.get_type_hints(target, localns=local_names, include_extras=True)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise Error(f"its annotations cannot be read: {error}") from None
