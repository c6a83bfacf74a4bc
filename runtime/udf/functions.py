"""Load UDFs, read their signatures and bind their calls."""

import functools
import inspect
import os
import uuid
from collections.abc import Sequence
from typing import Any

from mrql.common.errors import Error, Span
from mrql.planner.expressions import Call, Column, Expr
from mrql.planner.plan import AggregateCall, RowsCall
from mrql.planner.types import Field, Type
from mrql.runtime.expressions.signatures import (
    ANY,
    Overloads,
    Signature,
    format_call,
    format_pattern,
)
from mrql.runtime.udf.aggregates import UserDefinedAggregate
from mrql.runtime.udf.annotations import (
    AnnotatedType,
    parse_annotated_type,
    resolve_annotation,
    resolve_item_annotation,
    resolve_type_hints,
)
from mrql.runtime.udf.decorators import DECLARATION_ATTRIBUTE, Declaration
from mrql.runtime.udf.definition import UdfBody, UserDefinedFunction, wrap_user_error
from mrql.runtime.udf.scalars import BatchFunction, RowFunction
from mrql.runtime.udf.serialization import run_file

_Parameter = inspect.Parameter


class UdfBinder:
    """Binds calls to `target` using its annotations. An undecorated `target` is a scalar UDF."""

    def __init__(self, target: Any) -> None:
        self._target, self._identity = target, uuid.uuid4().hex
        self._declaration: Declaration = getattr(
            target, DECLARATION_ATTRIBUTE, Declaration("function")
        )
        self.kind = self._declaration.kind
        unwrapped = inspect.unwrap(target)
        declared_name = self._declaration.name or getattr(
            unwrapped, "__name__", type(unwrapped).__name__
        )
        self.name, self._label = declared_name.lower(), f'the {self.kind} "{declared_name}"'
        self._parameters: list[AnnotatedType] = []
        self._variadic: AnnotatedType | None = None  # The type of *args.
        self._required_count = 0
        try:
            self._result = self._read_signature(unwrapped)
        except Error as error:
            raise Error(f"{self._label} cannot be used: {error.message}", hint=error.hint) from None

    def _read_signature(self, target: Any) -> AnnotatedType:
        if self.kind == "aggregate":
            if not (
                isinstance(target, type) and all(hasattr(target, m) for m in ("add", "finish"))
            ):
                raise Error("it must be a class with the methods add and finish")
            self._read_parameters(target.add, skip_count=1)  # type: ignore[attr-defined]
            if not self._required_count:
                raise Error("add must take a value")
            return self._read_result(target.finish)  # type: ignore[attr-defined]
        if isinstance(target, type) or not callable(target):
            raise Error("it is not a function", hint="declare a class with @mrql.aggregate")
        if self.kind == "reducer":
            self._read_reducer_values(target)
        else:
            self._read_parameters(target)
        return self._read_result(target)

    def _read_parameters(self, function: Any, skip_count: int = 0) -> None:
        hints = _get_hints(function)
        for parameter in _get_parameters(function)[skip_count:]:
            if parameter.kind in (_Parameter.KEYWORD_ONLY, _Parameter.VAR_KEYWORD):
                continue
            if parameter.name not in hints and not self._declaration.batch:
                raise Error(f'its parameter "{parameter.name}" has no type annotation')
            annotated = resolve_annotation(hints.get(parameter.name, Any))
            if parameter.kind is _Parameter.VAR_POSITIONAL:
                self._variadic = annotated
            else:
                self._parameters.append(annotated)
                self._required_count += parameter.default is _Parameter.empty

    def _read_reducer_values(self, reducer: Any) -> None:
        hints, parameters = _get_hints(reducer), _get_parameters(reducer)
        if len(parameters) < 2:
            raise Error("it must take a key and an iterator over its values")
        if (name := parameters[1].name) not in hints:
            raise Error(f'its parameter "{name}" has no type annotation')
        self._parameters, self._required_count = [resolve_item_annotation(hints[name])], 1

    def _read_result(self, function: Any) -> AnnotatedType:
        if self._declaration.returns is not None:
            return parse_annotated_type(self._declaration.returns)
        if "return" not in (hints := _get_hints(function)):
            raise Error("its result has no type annotation")
        yields_rows = self.kind in ("mapper", "reducer")
        annotated = (
            resolve_item_annotation(hints["return"])
            if yields_rows
            else resolve_annotation(hints["return"])
        )
        if _contains_any_type(annotated.type):
            hint = None if yields_rows else 'specify it, as in returns="DOUBLE"'
            raise Error("its annotation does not determine the SQL type of its result", hint=hint)
        return annotated

    def _match_parameters(self, argument_count: int) -> Sequence[AnnotatedType] | None:
        if self.kind == "reducer" and argument_count != 1:
            (values,) = self._parameters
            if values.type == ANY:
                return [values] * argument_count
            matches = values.type.name == "STRUCT" and len(values.children) == argument_count
            return values.children if matches else None
        extra_count = argument_count - len(self._parameters)
        if extra_count > 0:
            return (
                None
                if self._variadic is None
                else [*self._parameters, *[self._variadic] * extra_count]
            )
        return self._parameters[:argument_count] if argument_count >= self._required_count else None

    def bind(self, arguments: Sequence[Expr], span: Span | None) -> Expr | AggregateCall | RowsCall:
        if self.kind == "function":
            return self._bind_scalar(arguments, span)
        if self.kind == "aggregate":
            aggregate, cast_arguments = self._create_udf(UserDefinedAggregate, arguments, span)
            data_type, has_compact_state = self._result.type, aggregate.definition.has_compact_state
            return AggregateCall(
                self.name,
                cast_arguments,
                data_type,
                udf=aggregate,
                span=span,
                has_compact_state=has_compact_state,
            )
        udf, cast_arguments = self._create_udf(UserDefinedFunction, arguments, span)
        data_type = self._result.type
        fields = data_type.fields if data_type.name == "STRUCT" else [Field(self.name, data_type)]
        outputs = tuple(Column(*field) for field in fields)
        return RowsCall(self.name, self.kind, cast_arguments, outputs, udf, span)

    def _bind_scalar(self, arguments: Sequence[Expr], span: Span | None) -> Call:
        is_batch = self._declaration.batch
        udf, cast_arguments = self._create_udf(
            BatchFunction if is_batch else RowFunction, arguments, span
        )
        return Call(
            cast_arguments,
            self.name,
            self._result.type,
            strict=not is_batch
            and not any(parameter.nullable for parameter in udf.body.parameters),
            can_raise=True,
            volatile=self._declaration.volatile or not arguments,
            udf=udf,
            span=span,
        )

    def _create_udf[R: UserDefinedFunction](
        self, udf_class: type[R], arguments: Sequence[Expr], span: Span | None
    ) -> tuple[R, tuple[Expr, ...]]:
        """Return the UDF for one call site, and `arguments` cast to its parameter types."""
        if (parameters := self._match_parameters(len(arguments))) is None:
            usage = format_call(
                self.name, [format_pattern(parameter.type) for parameter in self._parameters]
            )
            raise Error(f"{self._label} does not take {len(arguments)} arguments", span, usage)
        parameters = [
            parameter.specialize_for(a.type)
            for parameter, a in zip(parameters, arguments, strict=True)
        ]
        overloads = Overloads[None](self.name)
        overloads.add(
            Signature(tuple(parameter.type for parameter in parameters), self._result.type), None
        )
        has_record = self.kind == "reducer" and len(arguments) > 1
        body = UdfBody(
            self._target, parameters, self._result, self._parameters[0] if has_record else None
        )
        udf = udf_class(self._label, self._identity, self._declaration.version, body)
        return udf, overloads.resolve(arguments, span).arguments


def _contains_any_type(data_type: Type) -> bool:
    return data_type == ANY or any(map(_contains_any_type, data_type.children))


def _get_parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        raise Error("it has no annotations", hint="wrap it in an annotated function") from None


def _get_hints(function: Any) -> dict[str, Any]:
    if isinstance(function, functools.partial):
        return _get_hints(function.func)
    return resolve_type_hints(function if inspect.isroutine(function) else function.__call__)


def load_functions(path: str) -> list[Any]:
    """Return the decorated UDFs that the file at `path` defines or imports."""
    if not os.path.isfile(path):
        raise Error(f"there is no file of functions at {path}")
    try:
        module = run_file(path)
    except (Exception, SystemExit) as error:
        raise wrap_user_error(f"{path} could not be loaded", error) from error
    declared = [
        value
        for value in vars(module).values()
        if DECLARATION_ATTRIBUTE in getattr(value, "__dict__", ())
    ]
    if not declared:
        hint = "decorate each with @mrql.function, mapper, reducer or aggregate"
        raise Error(f"{path} declares no functions", hint=hint)
    return declared
