"""The window functions of one query, their frames, and the WINDOW clause."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mrql.common.errors import Error, suggest_name
from mrql.grammar import syntax
from mrql.planner import coercion, types
from mrql.planner.binding import literals
from mrql.planner.binding.context import Binder
from mrql.planner.binding.projection_builder import Ordering, PendingCall, ProjectionBuilder
from mrql.planner.expressions import Case, Column, Expr, IsNull, Literal, Or, Subquery, walk_expr
from mrql.planner.plan import Frame, FrameBound, Plan, Window, WindowCall


class _Partitioning(NamedTuple):
    keys: tuple[Expr, ...]
    order: tuple[Ordering, ...]


class _PendingWindowCall(NamedTuple):
    call: PendingCall
    frame: Frame
    offsets: tuple[Expr | None, Expr | None]
    ignore_nulls: bool


class WindowCollector:
    def __init__(self, definitions: Sequence[tuple[str, syntax.Window]] = ()) -> None:
        self._calls: dict[_Partitioning, dict[_PendingWindowCall, Column]] = {}
        self._named_windows: dict[str, syntax.Window] = {}
        for name, window in definitions:
            if name.lower() in self._named_windows:
                raise Error(f'window "{name}" is defined twice', window.span)
            self._named_windows[name.lower()] = self._inherit_base(window)

    @property
    def result_columns(self) -> set[Column]:
        return {column for calls in self._calls.values() for column in calls.values()}

    def add(
        self, binder: Binder, call: PendingCall, over: syntax.Window, ignore_nulls: bool
    ) -> Column:
        over = self._inherit_base(over)
        order = binder.bind_ordering(over.order_by)
        partitioning = _Partitioning(tuple(map(binder.bind, over.partition_by)), order)
        entry = _PendingWindowCall(call, Frame(), (None, None), ignore_nulls)
        if (frame := over.frame) is not None:
            start, end = (
                _bind_offset(binder, frame, edge, order) for edge in (frame.start, frame.end)
            )
            entry = _PendingWindowCall(call, _bind_frame(frame), (start, end), ignore_nulls)
        column = Column(call.function.name, call.function.type)
        return self._calls.setdefault(partitioning, {}).setdefault(entry, column)

    def _inherit_base(self, window: syntax.Window) -> syntax.Window:
        if window.base is None:
            return window
        if (base := self._named_windows.get(window.base.lower())) is None:
            hint = suggest_name(window.base, self._named_windows)
            raise Error(f'unknown window "{window.base}"', window.span, hint)
        for part in ("partition_by", "order_by", "frame"):
            if getattr(window, part) and getattr(base, part):
                clause = part.replace("_", " ").upper()
                raise Error(f'window "{window.base}" already has a {clause}', window.span)
        return replace(
            base,
            partition_by=window.partition_by or base.partition_by,
            order_by=window.order_by or base.order_by,
            frame=window.frame or base.frame,
        )

    def apply(self, plan: Plan, rewrite: Callable[[Expr], Expr] | None = None) -> Plan:
        if not self._calls:
            return plan
        builder = ProjectionBuilder(plan, rewrite)
        layers = [
            (
                tuple(dict.fromkeys(map(builder.add_column, partitioning.keys))),
                builder.add_sort_keys(partitioning.order),
                {column: _make_window_call(builder, entry) for entry, column in calls.items()},
            )
            for partitioning, calls in self._calls.items()
        ]
        plan = builder.plan
        for layer in layers:
            plan = Window(plan, *layer)
        return plan


def _make_window_call(builder: ProjectionBuilder, entry: _PendingWindowCall) -> WindowCall:
    start, end = (
        None if offset is None else builder.add_argument(offset) for offset in entry.offsets
    )
    frame = entry.frame._replace(
        start=entry.frame.start._replace(offset=start), end=entry.frame.end._replace(offset=end)
    )
    return WindowCall(builder.add_call(entry.call), frame, entry.ignore_nulls)


def _bind_frame(frame: syntax.Frame) -> Frame:
    start, end = frame.start, frame.end
    sides = ("preceding", "current", "following")
    if (
        sides.index(start.side) > sides.index(end.side)
        or (start.side == "following" and start.offset is None)
        or (end.side == "preceding" and end.offset is None)
    ):
        raise Error("this frame ends before it starts", frame.span)
    return Frame(
        frame.unit, FrameBound(start.side), FrameBound(end.side), frame.exclude or "no others"
    )


def _bind_offset(
    binder: Binder,
    frame: syntax.Frame,
    edge: syntax.FrameBound,
    order: Sequence[Ordering],
) -> Expr | None:
    """Bind `edge` to a distance in rows or groups; for RANGE, to the boundary value of the key."""
    if edge.offset is None:
        return None
    distance, span = binder.bind(edge.offset), edge.offset.span
    if frame.unit != "range":
        return _check_offset(binder, coercion.cast(distance, types.BIGINT, span), edge.offset)
    if len(order) != 1:
        raise Error("a RANGE frame with an offset needs exactly one ORDER BY key", frame.span)
    key = order[0]
    if coercion.is_untyped_text(distance):
        data_type = key.expr.type if key.expr.type.is_numeric else types.INTERVAL
        distance = coercion.cast(distance, data_type, span)
    operator = "-" if (edge.side == "preceding") != key.descending else "+"
    distance = _check_offset(binder, distance, edge.offset)
    bound = binder.context.call_builtin(operator, key.expr, distance, span=span)
    if isinstance(distance, Literal):
        return bound
    return Case((IsNull(key.expr), Literal(None, bound.type), bound))  # A NULL key needs no offset.


def _check_offset(binder: Binder, distance: Expr, node: syntax.Expression) -> Expr:
    message = "the offset of a window frame cannot be NULL or negative"
    zero = (
        Literal((0, 0, 0), types.INTERVAL)
        if distance.type == types.INTERVAL
        else Literal(0, types.INTEGER)
    )
    is_invalid = Or((IsNull(distance), coercion.make_comparison("<", distance, zero, node.span)))
    if any(isinstance(part, Column | Subquery) for part in walk_expr(distance)):
        failure = binder.context.call_builtin(
            "error", literals.make_text_literal(message), span=node.span
        )
        return Case((is_invalid, coercion.cast(failure, distance.type), distance))
    if binder.context.catalog.evaluate_constant(is_invalid).value:
        raise Error(message, node.span)
    return (
        distance
        if isinstance(distance, Literal)
        else binder.context.catalog.evaluate_constant(distance)
    )
