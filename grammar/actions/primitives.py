"""Generic actions that return lists, booleans and strings for other actions to consume."""

from mrql.common.errors import Span


def start_list[T](element: T, *, span: Span) -> list[T]:
    return [element]


def append_element[T](elements: list[T], element: T, *, span: Span) -> list[T]:
    elements.append(element)
    return elements


def to_tuple[T](elements: list[T], *, span: Span) -> tuple[T, ...]:
    return tuple(elements)


def start_chain[T](left: T, operator: None, right: T, *, span: Span) -> list[T]:
    return [left, right]


def extend_chain[T](elements: list[T], operator: None, element: T, *, span: Span) -> list[T]:
    return append_element(elements, element, span=span)


def make_singleton[T](element: T, *, span: Span) -> tuple[T]:
    return (element,)


def swap_pair[T](left: T, right: T, *, span: Span) -> tuple[T, T]:
    return right, left


def take_first[T](element: T, *rest: object, span: Span) -> T:
    return element


def join_words(*words: str, span: Span) -> str:
    return " ".join(words)


def make_empty(*, span: Span) -> tuple[()]:
    return ()


def return_true(*, span: Span) -> bool:
    return True


def return_false(*, span: Span) -> bool:
    return False
