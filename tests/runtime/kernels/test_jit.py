"""Kernels are compiled once, and later processes run them without numba."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mrql.runtime
from mrql.runtime.kernels import compiler, copying, hashing

PROGRAM = """
import sys
import numpy as np
from mrql.runtime.kernels.copying import gather

target = np.zeros(2, np.int64)
gather(np.arange(10, 20)[::2], np.array([4, 1], np.int32), target)
print(target.tolist(), "numba" in sys.modules)
"""


# Each PyMethodDef gets its own page, so that a use after it is freed always faults.
UNMAPPING_PROLOGUE = """
import ctypes, mmap
from mrql.runtime.kernels import jit

def map_definition(name, address, flags, structure=jit._MethodDefinition):
    definition = structure.from_buffer(mmap.mmap(-1, ctypes.sizeof(structure)))
    definition.name, definition.address, definition.flags = name, address, flags
    return definition

jit._MethodDefinition = map_definition
"""


def run_program(cache_directory, program=PROGRAM, **variables):
    environment = (
        os.environ
        | {"XDG_CACHE_HOME": str(cache_directory), "TMPDIR": str(cache_directory)}
        | variables
    )
    command = [sys.executable, "-P", "-c", program]
    return subprocess.check_output(command, env=environment, text=True).strip()


def test_a_kernel_is_recompiled_only_if_its_cached_code_is_corrupt(tmp_path):
    assert run_program(tmp_path) == "[18, 12] True"
    assert run_program(tmp_path) == "[18, 12] False"
    [cached] = tmp_path.glob("mrql/kernels/gather_*")
    cached.write_bytes(cached.read_bytes()[:-40])
    assert run_program(tmp_path) == "[18, 12] True"


def test_a_world_writable_cache_is_ignored(tmp_path):
    (shared := tmp_path / "mrql").mkdir()
    shared.chmod(0o777)
    assert run_program(tmp_path) == "[18, 12] True"
    assert run_program(tmp_path) == "[18, 12] False"
    assert not list(shared.iterdir())


def test_each_array_type_is_specialised_in_any_call_order():
    values, indices = np.arange(0, 200, 10), np.array([7, 1])
    sources = [
        values,
        values.astype(np.int32),
        values[::2],
        values.astype(np.longlong),
        values.view(),
    ]
    for source in sources * 2:
        for typed_indices in (indices, indices.astype(np.int32)):
            target = np.zeros(2, source.dtype)
            copying.gather(source, typed_indices, target)
            assert target.tolist() == source[indices].tolist()


def test_an_out_of_range_integer_argument_raises_overflow_error():
    with pytest.raises(OverflowError):
        hashing.scale_hashes(np.zeros(1, np.uint64), 2**70, 4, np.zeros(1, np.int64))


def test_a_program_exits_cleanly_after_calling_a_kernel(tmp_path):
    assert run_program(tmp_path, UNMAPPING_PROLOGUE + PROGRAM) == "[18, 12] True"
    assert run_program(tmp_path, UNMAPPING_PROLOGUE + PROGRAM) == "[18, 12] False"


@pytest.mark.parametrize("option", ["DISABLE_JIT", "BOUNDSCHECK"])
def test_numba_debug_options_stay_set_for_the_user_and_do_not_affect_kernels(tmp_path, option):
    program = f"{PROGRAM}\nimport numba\nprint(numba.config.{option})"
    assert run_program(tmp_path, program, **{f"NUMBA_{option}": "1"}) == "[18, 12] True\n1"


def test_an_edit_to_any_kernel_module_invalidates_the_cache(tmp_path):
    kernels = tmp_path / "runtime" / "kernels"
    shutil.copytree(Path(*mrql.runtime.__path__, "kernels"), kernels)
    program = f"import mrql.runtime\nmrql.runtime.__path__[:] = [{str(kernels.parent)!r}]{PROGRAM}"
    assert run_program(tmp_path, program) == "[18, 12] True"
    assert run_program(tmp_path, program) == "[18, 12] False"
    with (kernels / "primitives.py").open("a") as source:
        source.write("# Edited.\n")
    assert run_program(tmp_path, program) == "[18, 12] True"


def test_another_numba_version_does_not_load_cached_code(tmp_path):
    assert run_program(tmp_path) == "[18, 12] True"
    (package := tmp_path / "packages" / "numba").mkdir(parents=True)
    (package / "__init__.py").write_text("print('compiling'); raise SystemExit")
    (package / "_version.py").write_text("version = '99.0'")
    program = f"import sys\nsys.path.insert(0, {str(package.parent)!r}){PROGRAM}"
    assert run_program(tmp_path, program) == "compiling"


def test_an_unexpected_array_layout_is_rejected(monkeypatch):
    monkeypatch.setattr(compiler, "_DTYPE", compiler._DATA)
    with pytest.raises(TypeError, match="array layout"):
        compiler._check_array_layout.__wrapped__()
