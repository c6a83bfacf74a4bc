"""Immutable data classes that are fast to define and to instantiate."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record[T](*, slots: bool = False, eq: bool = True) -> Callable[[type[T]], type[T]]:
    """Frozen only for the type checker: `frozen=True` slows start-up and planning."""
    return dataclass(slots=slots, eq=eq, unsafe_hash=eq)
