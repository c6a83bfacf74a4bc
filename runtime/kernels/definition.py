"""The definition of a function that is compiled at its first use."""

from functools import update_wrapper
from typing import Any, cast


class LazyFunction:
    """Wraps a function that kernels may call. `role` is "kernel", "inline" or "intrinsic"."""

    def __init__(self, function: Any, role: str) -> None:
        update_wrapper(cast(Any, self), function)
        self.function = function
        self.role = role
