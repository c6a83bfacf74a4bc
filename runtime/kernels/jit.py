"""Loops that numba compiles once, and that later runs load as machine code without importing it.

Importing numba and reading its own cache would double the time of a small query, and that cache is
not safe for concurrent writes from several processes.
"""

import contextlib
import ctypes
import hashlib
import importlib.util
import os
import sys
import threading
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from mrql.common.atomic_write import write_atomically
from mrql.common.digests import compute_digest
from mrql.common.user_cache import get_cache_directory
from mrql.runtime.kernels.definition import LazyFunction

_lock = threading.RLock()
_FASTCALL = 0x80
_IRRELEVANT_NUMBA_OPTIONS = ("NUMBA_NUM_THREADS", "NUMBA_CACHE_DIR", "NUMBA_THREADING_LAYER")


class _MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function of scalars and numpy arrays, with no allocation and no bounds checks."""
    return cast(F, _Kernel(function))


def inline[F: Callable[..., Any]](function: F) -> F:
    """A small helper of kernels, compiled into each of its callers."""
    return cast(F, LazyFunction(function, "inline"))


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """A numba intrinsic, whose body imports numba and llvmlite locally."""
    return cast(Callable[..., Any], LazyFunction(function, "intrinsic"))


def get_last_compile_time() -> float:
    """Return the Unix time at which any process last added a kernel to the cache."""
    directory = _get_cache_directory()
    return directory.stat().st_mtime if directory and directory.exists() else 0.0


class _Kernel(LazyFunction):
    def __init__(self, function: Any) -> None:
        super().__init__(function, "kernel")
        self._entry_points: dict[tuple[Any, ...], Callable[..., Any]] = {}
        # Entry points form a chain: on a type mismatch, each calls the previously loaded one.
        self._chain_head: Callable[..., Any] = self._dispatch_by_types

    def __call__(self, *arguments: Any) -> Any:
        return self._chain_head(*arguments)

    def _dispatch_by_types(self, *arguments: Any) -> Any:
        argument_types = tuple(
            (a.dtype, a.ndim, a.flags.c_contiguous) if type(a) is np.ndarray else type(a)
            for a in arguments
        )
        with _lock:
            if argument_types not in self._entry_points:
                symbol = self._load_specialisation(argument_types)
                self._entry_points[argument_types] = _make_builtin_function(symbol, None)
                self._chain_head = _make_builtin_function(
                    symbol, _build_type_guards(argument_types, self._chain_head)
                )
        return self._entry_points[argument_types](*arguments)

    def _load_specialisation(self, argument_types: tuple[Any, ...]) -> str:
        import llvmlite.binding as llvm

        key = compute_digest(_get_build_digest(), self.function.__module__, argument_types)[:24]
        symbol = f"{self.function.__name__}_{key}"
        if (object_code := _read_cached_code(symbol)) is None:
            from mrql.runtime.kernels.compiler import compile_kernel

            _write_cached_code(
                symbol,
                object_code := compile_kernel(
                    self, argument_types, symbol, create_target_machine()
                ),
            )
        _get_execution_engine().add_object_file(llvm.ObjectFileRef.from_data(object_code))
        _get_execution_engine().finalize_object()
        return symbol


def _leak_reference(referent: object) -> None:
    """Leak a reference to an object that an entry point holds by raw address.

    A module global would not do: finalization may free it before the built-in function, whose
    traversal and deallocation read its PyMethodDef.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(referent))


def _build_type_guards(argument_types: tuple[Any, ...], fallback: Callable[..., Any]) -> Any:
    """Return the addresses of each argument's type and dtype, followed by that of `fallback`."""
    pairs = [
        (np.ndarray, entry[0]) if isinstance(entry, tuple) else (entry, None)
        for entry in argument_types
    ]
    _leak_reference(objects := [*(item for pair in pairs for item in pair), fallback])
    return np.array(list(map(id, objects)), np.uintp)


def _make_builtin_function(symbol: str, guards: Any) -> Callable[..., Any]:
    """Wrap the entry point `symbol` as a built-in, which has less call overhead than ctypes."""
    address = _get_execution_engine().get_function_address(symbol)
    _leak_reference(definition := _MethodDefinition(symbol.encode(), address, _FASTCALL))
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return cast(Callable[..., Any], new_function(ctypes.addressof(definition), guards, None))


@cache
def _get_cpu_info() -> tuple[str, str]:
    import llvmlite.binding as llvm

    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def create_target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*_get_cpu_info(), opt=3, codemodel="jitdefault", jit=True)


@cache
def _get_execution_engine() -> Any:
    import llvmlite.binding as llvm

    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine())


@cache
def _get_build_digest() -> str:
    """Digest every input of the compiler, except a kernel's argument types.

    It covers the whole package, so no change to a callee or a constant can leave stale code.
    """
    import llvmlite

    # Importing numba, or importlib.metadata, for the version would slow every start.
    numba_spec = importlib.util.find_spec("numba")
    assert numba_spec is not None and numba_spec.origin is not None
    numba_version_file = Path(numba_spec.origin).with_name("_version.py")
    paths = [numba_version_file, *sorted(Path(__file__).parent.glob("*.py"))]
    sources = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    numba_options = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("NUMBA_") and name not in _IRRELEVANT_NUMBA_OPTIONS
    )
    # The entry points depend on how Python and numpy lay out their objects.
    abi = sys.implementation.cache_tag, sys.abiflags, np.__version__.partition(".")[0]
    return compute_digest(sources, llvmlite.__version__, numba_options, abi, _get_cpu_info())


def _get_cache_directory() -> Path | None:
    root = get_cache_directory()
    return None if root is None else Path(root, "kernels")


def _read_cached_code(symbol: str) -> bytes | None:
    if (directory := _get_cache_directory()) is None:
        return None
    with contextlib.suppress(OSError, ValueError):
        checksum, object_code = (directory / symbol).read_bytes().split(b"\n", 1)
        if int(checksum) == zlib.crc32(object_code):
            return object_code
    return None


def _write_cached_code(symbol: str, object_code: bytes) -> None:
    if (directory := _get_cache_directory()) is None:
        return
    with contextlib.suppress(OSError):  # On failure, the next run recompiles the kernel.
        directory.mkdir(exist_ok=True)
        with write_atomically(directory / symbol) as temporary_path:
            Path(temporary_path).write_bytes(b"%d\n%b" % (zlib.crc32(object_code), object_code))
