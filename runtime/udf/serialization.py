"""Serialize user code for the workers, each of which deserializes it once.

Installed packages are pickled by reference. Everything else is pickled by value, so a worker needs
no copy of the user's files and never runs a stale version of them.
"""

import builtins
import functools
import hashlib
import io
import linecache
import marshal
import pickle
import sys
import threading
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAliasType

import cloudpickle

from mrql.runtime.udf.fingerprint import compute_digest
from mrql.runtime.udf.type_aliases import evaluate_alias
from mrql.runtime.udf.user_modules import (
    CACHED_FUNCTION,
    is_user_module,
)

_registry_lock = threading.RLock()
_SENTINEL: Any = getattr(builtins, "sentinel", None)  # New in Python 3.15; pickled by name.


class Deserialized(NamedTuple):
    """`classes` lists the user-defined classes and sentinels that `value` references."""

    value: Any
    classes: list[type]


@contextmanager
def _pickle_user_modules_by_value() -> Iterator[None]:
    with _registry_lock:
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [
            module
            for name, module in list(sys.modules.items())
            if isinstance(module, ModuleType)
            and name not in registered
            and is_user_module(name)
            and module.__name__ == name
        ]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


class LazyAnnotationPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle evaluates annotations, which may use names that only a type checker imports."""

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, ForwardRef):  # It holds all the globals of its module.
            return ForwardRef, (item.__forward_arg__,)
        try:
            return super().reducer_override(item)
        except NameError:
            if not isinstance(item, FunctionType):
                raise
        annotate = item.__annotate__
        item.__annotations__ = get_annotations(item, format=Format.STRING)
        try:
            return super().reducer_override(item)
        finally:
            item.__annotate__ = annotate


class _UserCodePickler(LazyAnnotationPickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []
        self._alias_values: dict[TypeAliasType, list[Any]] = {}

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, type) and is_user_module(item.__module__):
            self.classes.append(item)
            with suppress(NameError):  # cloudpickle sends only annotations that were evaluated.
                get_annotations(item)
        elif isinstance(item, TypeAliasType) and is_user_module(item.__module__):
            # pickle would send only its name.
            value = evaluate_alias(item)
            if item.__type_params__:
                make_alias = functools.partial(TypeAliasType, type_params=item.__type_params__)
                return make_alias, (item.__name__, value)
            # One list per alias lets the value refer to the alias.
            return _rebuild_alias, (self._alias_values.setdefault(item, [value]),)
        elif type(item) is _SENTINEL and is_user_module(item.__module__):
            self.classes.append(item)  # Like a class, it must keep its identity in a state.
            return _SENTINEL, (item.__name__,)
        elif isinstance(item, CodeType):
            # cloudpickle drops the file name, and notebook source lines exist only in linecache.
            return _rebuild_code, (marshal.dumps(item, 2), linecache.getlines(item.co_filename))
        elif isinstance(item, CACHED_FUNCTION) and is_user_module(item.__module__):
            # pickle would send only its name.
            cached: Any = item
            return _rebuild_cached_function, (
                compute_digest(cached),
                cached.__wrapped__,
                cached.cache_parameters(),
            )
        return super().reducer_override(item)


def _rebuild_alias(values: list[Any]) -> Any:
    """An alias of `values[0]`, which is evaluated lazily and so may be unpickled later."""
    type Alias = values[0]  # type: ignore[valid-type]
    return Alias


def _rebuild_code(marshalled: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code


_cached_functions: dict[str, Any] = {}


def _rebuild_cached_function(digest: str | None, function: Any, parameters: dict[str, Any]) -> Any:
    """Reuse the cached function with the same `digest`, so UDFs share its cache in a worker."""
    cached = functools.lru_cache(**parameters)(function)
    return cached if digest is None else _cached_functions.setdefault(digest, cached)


def serialize_code(value: object) -> tuple[bytes, list[type]]:
    """Return the payload, and the originals of the classes that `deserialize_code` lists."""
    pickler = _UserCodePickler(file := io.BytesIO())
    with _pickle_user_modules_by_value():
        pickler.dump(value)
        pickler.dump(classes := list(pickler.classes))
    return file.getvalue(), classes


@functools.lru_cache(maxsize=64)
def deserialize_code(payload: bytes) -> Deserialized:
    unpickler = pickle.Unpickler(io.BytesIO(payload))
    return Deserialized(unpickler.load(), unpickler.load())


def run_file(path: str) -> ModuleType:
    """Execute the file at `path` as a module, with its directory appended to `sys.path`."""
    file = Path(path).absolute()
    name = f"mrql_functions_{hashlib.sha256(bytes(file)).hexdigest()[:16]}"
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    spec = ModuleSpec(name, SourceFileLoader(name, str(file)), origin=str(file))
    module = sys.modules[name] = module_from_spec(spec)
    module.__file__ = str(file)
    linecache.checkcache(str(file))
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module
