"""Compile a kernel with numba, and give it an entry point that Python can call."""

import contextlib
import ctypes
from collections.abc import Iterator
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba.extending
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.np.arrayobj import populate_array

from mrql.runtime.kernels.definition import LazyFunction

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_POINTER = _BYTE.as_pointer()
# The byte offsets of `ob_type` in PyObject, and of the fields of numpy's PyArrayObject.
_TYPE, _DATA, _DIMENSIONS, _SHAPE, _STRIDES, _, _DTYPE, _FLAGS = (
    object.__basicsize__ + field * ctypes.sizeof(ctypes.c_void_p) for field in range(-1, 7)
)


def compile_kernel(
    kernel: LazyFunction, argument_types: tuple[Any, ...], symbol: str, machine: Any
) -> bytes:
    """Return the object code of `kernel`, with an entry point named `symbol`.

    Each of `argument_types` is a scalar's Python type, or an array's (dtype, ndim, is_contiguous).
    """
    _check_array_layout()
    signature = tuple(map(_to_numba_type, argument_types))
    with _override_debug_options():
        dispatcher = _wrap_for_numba(kernel)
        dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    module = llvm.parse_assembly(dispatcher.inspect_llvm(signature))
    module.link_in(llvm.parse_assembly(str(_EntryPoint(compiled, symbol).module)))
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and value.name.startswith(("numba_", "NRT_")):
            raise TypeError(f"{symbol} needs {value.name}, which only numba's runtime has")
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    return bytes(machine.emit_object(module))


@cache
def _check_array_layout() -> None:
    """Raise unless a sample array has its fields at the offsets that entry points read."""
    array = np.zeros((2, 3), np.int16)

    def read_field(offset: int, field_type: Any = ctypes.c_ssize_t) -> int:
        return int(field_type.from_address(id(array) + offset).value)

    def read_axes(offset: int) -> tuple[int, ...]:
        return tuple((ctypes.c_int64 * array.ndim).from_address(read_field(offset)))

    if not (
        read_field(_TYPE) == id(np.ndarray)
        and read_field(_DATA) == array.ctypes.data
        and read_field(_DIMENSIONS, ctypes.c_int) == array.ndim
        and read_field(_DTYPE) == id(array.dtype)
        and read_field(_FLAGS, ctypes.c_int) == array.flags.num
        # These two follow pointers, so they come last.
        and read_axes(_SHAPE) == array.shape
        and read_axes(_STRIDES) == array.strides
    ):
        raise TypeError(f"the array layout of numpy {np.__version__} is not supported")


@contextlib.contextmanager
def _override_debug_options() -> Iterator[None]:
    """NUMBA_DISABLE_JIT and NUMBA_BOUNDSCHECK apply to the user's own functions, not to kernels."""
    config = numba.config
    with global_compiler_lock:
        config.reload_config()  # Otherwise numba would apply a changed environment midway.
        previous = config.DISABLE_JIT, config.BOUNDSCHECK
        config.DISABLE_JIT = config.BOUNDSCHECK = False
        try:
            yield
        finally:
            config.DISABLE_JIT, config.BOUNDSCHECK = previous


@cache
def _wrap_for_numba(definition: LazyFunction) -> Any:
    function = definition.function
    namespace = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(callee := namespace.get(name), LazyFunction):
            namespace[name] = _wrap_for_numba(callee)
    function = FunctionType(function.__code__, namespace, argdefs=function.__defaults__)
    if definition.role == "intrinsic":
        return numba.extending.intrinsic(function)
    return numba.njit(
        error_model="numpy",
        forceinline=definition.role == "inline",
        no_cfunc_wrapper=True,
        no_cpython_wrapper=True,
        _nrt=False,
    )(function)


def _to_numba_type(argument_type: Any) -> Any:
    if isinstance(argument_type, tuple):
        dtype, dimensions, is_contiguous = argument_type
        return types.Array(numba.from_dtype(dtype), dimensions, "C" if is_contiguous else "A")
    return numba.from_dtype(np.dtype(argument_type))


class _EntryPoint:
    """`PyObject *symbol(PyObject *guards, PyObject **arguments, Py_ssize_t count)`.

    Unless `guards` is None, it checks the argument types, and calls the fallback on a mismatch.
    """

    def __init__(self, compiled: Any, symbol: str) -> None:
        self._context, description = compiled.target_context, compiled.fndesc
        self.module = self._context.create_module(symbol)
        argument_types, return_type = description.argtypes, description.restype
        signature = ir.FunctionType(_POINTER, [_POINTER, _POINTER, _WORD])
        entry = ir.Function(self.module, signature, symbol)
        builder = self._builder = ir.IRBuilder(entry.append_basic_block())
        self._python = python = self._context.get_python_api(builder)
        guards, argv, argument_count = entry.args
        with builder.if_then(builder.icmp_unsigned("!=", guards, python.borrow_none())):
            self._emit_type_guards(
                argument_types, self._emit_load(guards, _DATA), argv, argument_count
            )

        boxed_arguments = (self._emit_load(argv, 8 * index) for index in range(len(argument_types)))
        arguments = list(map(self._emit_unboxing, argument_types, boxed_arguments, strict=True))
        with builder.if_then(python.c_api_error(), likely=False):
            builder.ret(_POINTER(None))
        callee = self._context.declare_function(self.module, description)
        thread_state = python.save_thread()
        call = self._context.call_conv.call_function
        status, value = call(builder, callee, return_type, argument_types, arguments)
        python.restore_thread(thread_state)
        with builder.if_then(status.is_error, likely=False):
            python.err_set_string("PyExc_RuntimeError", f"the kernel {symbol} failed")
            builder.ret(_POINTER(None))
        builder.ret(python.from_native_return(return_type, value, None))

    def _emit_type_guards(
        self, argument_types: Any, guards: ir.Value, argv: ir.Value, argument_count: ir.Value
    ) -> None:
        builder = self._builder
        fallback_block = builder.append_basic_block()

        def require_equal(actual: ir.Value, expected: ir.Value) -> None:
            next_block = builder.append_basic_block()
            builder.cbranch(
                builder.icmp_unsigned("==", actual, expected), next_block, fallback_block
            )
            builder.position_at_end(next_block)

        require_equal(argument_count, _WORD(len(argument_types)))
        for index, argument_type in enumerate(argument_types):
            argument = self._emit_load(argv, 8 * index)
            require_equal(self._emit_load(argument, _TYPE), self._emit_load(guards, 16 * index))
            if isinstance(argument_type, types.Array):
                require_equal(
                    self._emit_load(argument, _DTYPE), self._emit_load(guards, 16 * index + 8)
                )
                require_equal(
                    self._emit_load(argument, _DIMENSIONS, _INT), _INT(argument_type.ndim)
                )
                contiguous = builder.and_(self._emit_load(argument, _FLAGS, _INT), _INT(1))
                require_equal(contiguous, _INT(int(argument_type.layout == "C")))
        with builder.goto_block(fallback_block):
            signature = ir.FunctionType(_POINTER, [_POINTER, _POINTER, _WORD, _POINTER])
            call = ir.Function(self.module, signature, "PyObject_Vectorcall")
            fallback = self._emit_load(guards, 16 * len(argument_types))
            builder.ret(builder.call(call, [fallback, argv, argument_count, _POINTER(None)]))

    def _emit_unboxing(self, argument_type: Any, argument: ir.Value) -> ir.Value:
        if not isinstance(argument_type, types.Array):
            return self._python.to_native_value(argument_type, argument).value

        def load_axes(offset: int) -> list[ir.Value]:
            base = self._emit_load(argument, offset)
            return [self._emit_load(base, 8 * axis, _WORD) for axis in range(argument_type.ndim)]

        context = self._context
        array = context.make_array(argument_type)(context, self._builder)
        data = self._emit_load(argument, _DATA, array.data.type)
        item_size = context.get_abi_sizeof(context.get_data_type(argument_type.dtype))
        populate_array(array, data, load_axes(_SHAPE), load_axes(_STRIDES), item_size, meminfo=None)
        return array._getvalue()

    def _emit_load(self, base: ir.Value, offset: int, value_type: ir.Type = _POINTER) -> ir.Value:
        address = self._builder.gep(base, [_WORD(offset)])
        return self._builder.load(self._builder.bitcast(address, value_type.as_pointer()))
