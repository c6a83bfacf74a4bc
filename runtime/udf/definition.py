"""The representation of a UDF in a plan, and the translation of its exceptions."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from types import ModuleType
from typing import Any, NamedTuple

from mrql.common.errors import Error
from mrql.runtime.columnar.context import Context
from mrql.runtime.udf.annotations import AnnotatedType
from mrql.runtime.udf.conversion import InvalidResultError
from mrql.runtime.udf.fingerprint import compute_digest
from mrql.runtime.udf.serialization import Deserialized, deserialize_code, run_file, serialize_code


class UdfBody(NamedTuple):
    """The user's callable, with its parameter and result types at one call site."""

    target: Any
    parameters: Sequence[AnnotatedType]
    result: AnnotatedType
    record_type: AnnotatedType | None = None  # The value type of a multi-argument reducer.


class UserDefinedFunction:
    """Serialized when its plan is first sent to a worker; deserialized at its first call there."""

    def __init__(self, label: str, identity: str, version: str | None, body: UdfBody) -> None:
        self.label, self._identity, self.version = label, identity, version
        self._local: Deserialized | None = Deserialized(body, [])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserDefinedFunction) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_serialized": (self._serialized[0], []), "_local": None}

    @property
    def deserialized(self) -> Deserialized:
        return self._local or deserialize_code(self._serialized[0])

    def get_class(self, index: int) -> type:
        """Return the user class that has `index` in the workers' `deserialized.classes`."""
        return (self._serialized[1] if self._local else self.deserialized.classes)[index]

    @property
    def body(self) -> UdfBody:
        body: UdfBody = self.deserialized.value
        return body

    @cached_property
    def _serialized(self) -> tuple[bytes, list[type]]:
        try:
            return serialize_code(self.body)
        except Exception as error:
            if (reference := _BodyReference.from_body(self.body)) is not None:
                return serialize_code(reference)
            hint = "create that value in a @functools.cache function: each worker runs it once"
            raise Error(f"{self.label} cannot be sent to the workers: {error}", hint=hint) from None

    def get_digest(self) -> str | None:
        """Return a digest of the code and its dependencies, or None if they cannot be hashed."""
        return self._digest

    @cached_property
    def _digest(self) -> str | None:
        return compute_digest(self.body)

    @contextmanager
    def translate_errors(self, context: Context) -> Iterator[None]:
        """Convert an exception from user code to an `Error` that includes its traceback."""
        try:
            yield
        except InvalidResultError as error:
            message = f"{self.label} returned {error.message}{_format_input_suffix(context)}"
            raise Error(message, hint=error.hint) from None
        except Error, MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise wrap_user_error(
                f"{self.label} failed{_format_input_suffix(context)}", error
            ) from error


def _format_input_suffix(context: Context) -> str:
    return f" (input: {context.current_input})" if context.current_input else ""


def wrap_user_error(summary: str, error: BaseException) -> Error:
    """Return an `Error` with `summary` and the traceback of `error` from the first user frame."""
    frames = error.__traceback__
    while frames and _is_engine_module(frames.tb_frame.f_globals.get("__name__", "")):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    return Error(f"{summary}\n{''.join(lines).rstrip()}")


def _is_engine_module(module: str) -> bool:
    return module.startswith("mrql.") or module == "contextlib"


class _BodyReference(NamedTuple):
    """Refers to unpicklable code by module and name. Each worker executes the module itself."""

    module: str
    path: str
    name: str
    signature: tuple[Any, ...]

    @classmethod
    def from_body(cls, body: UdfBody) -> _BodyReference | None:
        module = sys.modules.get(getattr(body.target, "__module__", ""))
        if module is None or module.__name__ == "__main__" or not hasattr(module, "__file__"):
            return None
        names = [name for name, value in vars(module).items() if value is body.target]
        return cls(module.__name__, str(module.__file__), names[0], body[1:]) if names else None

    def __reduce__(self) -> tuple[Callable[..., UdfBody], tuple[Any, ...]]:
        return _load_body, tuple(self)


def _load_body(module: str, path: str, name: str, signature: tuple[Any, ...]) -> UdfBody:
    return UdfBody(getattr(_load_module(module, path, os.stat(path).st_mtime_ns), name), *signature)


@cache
def _load_module(module: str, path: str, mtime_ns: int) -> ModuleType:
    """Execute the module. `mtime_ns` is in the cache key, so a modified file is executed again."""
    if "." not in module:
        return run_file(path)
    sys.modules.pop(module, None)
    return importlib.import_module(module)
