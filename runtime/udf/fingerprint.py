"""Compute a digest of user code and its dependencies that is stable across processes."""

import dis
import hashlib
import importlib.util
import sys
import types
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, TypeAliasType, TypeVar

import cloudpickle

from mrql.runtime.udf.type_aliases import evaluate_alias
from mrql.runtime.udf.user_modules import CACHED_FUNCTION, is_user_file, is_user_module

_ATOMIC_TYPES = (str, int, float, bytes, bool, type(None))
# Class and module attributes that the interpreter generates and that do not affect behaviour.
_IGNORED_ATTRIBUTES = frozenset(
    "__builtins__ __cached__ __dict__ __doc__ __firstlineno__ __loader__ __module__ __name__ "  # noqa: SIM905
    "__slotnames__ __spec__ __warningregistry__ __weakref__ _abc_impl "
    # Annotations are digested by value: their function holds the class's line number, and
    # their cache exists only after the first read.
    "__annotate__ __annotate_func__ __annotations__ __annotations_cache__ "
    "__conditional_annotations__".split()
)


def compute_digest(value: object) -> str | None:
    """Return the digest of `value`, or None if any part, such as a connection, is unpicklable."""
    try:
        return _hash_value(value, {})
    except Exception:  # Pickling runs the user's code, which may raise anything.
        return None


def _hash_value(value: object, seen: dict[int, tuple[int, object]]) -> str:
    hasher = hashlib.sha256()
    _DigestPickler(types.SimpleNamespace(write=hasher.update), seen).dump(value)
    return hasher.hexdigest()


class _DigestPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Replaces code, classes and sets with deterministic descriptions of their contents."""

    def __init__(self, file: object, seen: dict[int, tuple[int, object]]) -> None:
        super().__init__(file, protocol=4)
        self.fast = True  # Disable the memo, which distinguishes equal strings by identity.
        self._seen = seen

    def persistent_id(self, item: Any) -> object:
        if type(item) in _ATOMIC_TYPES:
            return None
        if type(item) in (set, frozenset):
            return "set", sorted(_hash_value(member, dict(self._seen)) for member in item)
        if isinstance(item, types.CodeType):
            return _describe_code(item)
        if isinstance(item, TypeVar):  # cloudpickle would give it a random id.
            return "type variable", item.__name__
        if isinstance(item, ForwardRef):
            return "undefined", item.__forward_arg__
        if isinstance(item, CACHED_FUNCTION):
            return "cached", item.__wrapped__
        if not isinstance(item, types.FunctionType | types.ModuleType | type | TypeAliasType):
            return None
        if id(item) in self._seen:
            return "seen", self._seen[id(item)][0]
        self._seen[id(item)] = (len(self._seen), item)
        if isinstance(item, TypeAliasType):
            return "alias", evaluate_alias(item)
        return _describe_definition(item)


def _describe_definition(item: Any) -> object:
    is_module = isinstance(item, types.ModuleType)
    module_name, name = (item.__name__, "") if is_module else (item.__module__, item.__qualname__)
    # A library closure, such as a decorator's wrapper, may capture a user function.
    if not is_user_module(module_name) and not getattr(item, "__closure__", None):
        return module_name, name, _get_package_version(module_name)
    if isinstance(item, types.FunctionType):
        return _describe_function(
            item, is_user_code=is_user_module(item.__globals__.get("__name__"))
        )
    entries = [entry for entry in vars(item).items() if entry[0] not in _IGNORED_ATTRIBUTES]
    annotations = {} if is_module else get_annotations(item, format=Format.FORWARDREF)
    return name, getattr(item, "__bases__", ()), entries, annotations


def _get_package_version(module: str) -> str:
    """Return the version of the package of `module`, or "" for the standard library."""
    if (package := module.partition(".")[0]) in sys.stdlib_module_names:
        return ""
    return str(getattr(sys.modules.get(package), "__version__", ""))


def _describe_function(function: types.FunctionType, is_user_code: bool) -> object:
    names = sorted({name for code in _walk_code(function.__code__) for name in code.co_names})
    scope = function.__globals__ if is_user_code else {}
    return (
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        function.__dict__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        [
            (name, scope[name])
            for name in names
            if name in scope and name not in _IGNORED_ATTRIBUTES
        ],
        sorted(_collect_imported_sources(function.__code__, scope.get("__package__"), {}).items()),
    )


def _describe_code(code: types.CodeType) -> object:
    """Omit the file name and line numbers, so that moving a function preserves its digest."""
    counts = (code.co_argcount, code.co_kwonlyargcount, code.co_flags)
    names = (code.co_names, code.co_varnames, code.co_freevars)
    return code.co_code, code.co_consts, code.co_exceptiontable, counts, names


def _walk_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _walk_code(constant)


def _collect_imported_sources(
    code: types.CodeType, package: str | None, sources: dict[str, bytes]
) -> dict[str, bytes]:
    """Add to `sources` the user modules that `code` imports at run time, transitively."""
    for name in _list_imports(code, package):
        if name not in sources and (path := _find_user_source(name)) is not None:
            sources[name] = path.read_bytes()
            parent = name if path.stem == "__init__" else name.rpartition(".")[0]
            _collect_imported_sources(compile(sources[name], path, "exec"), parent, sources)
    return sources


def _list_imports(code: types.CodeType, package: str | None) -> Iterator[str]:
    for nested_code in _walk_code(code):
        instructions = [
            instruction
            for instruction in dis.get_instructions(nested_code)
            if instruction.opname != "EXTENDED_ARG"
        ]
        for level, members, instruction in zip(
            instructions, instructions[1:], instructions[2:], strict=False
        ):
            if instruction.opname == "IMPORT_NAME":
                name = importlib.util.resolve_name("." * level.argval + instruction.argval, package)
                parts = name.split(".")
                yield from (".".join(parts[: count + 1]) for count in range(len(parts)))
                yield from (f"{name}.{member}" for member in members.argval or ())


def _find_user_source(name: str) -> Path | None:
    """Locate the user module `name` on the import path without executing it or its packages."""
    spec, directories = None, None
    for part in name.split("."):
        if spec is not None and (directories := spec.submodule_search_locations) is None:
            return None
        if (spec := PathFinder.find_spec(part, directories and list(directories))) is None:
            return None
    return Path(spec.origin) if spec and spec.origin and is_user_file(spec.origin) else None
