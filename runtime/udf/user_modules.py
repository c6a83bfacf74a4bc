"""Distinguish the user's modules from the standard library and installed packages."""

import functools
import os
import site
import sys
import sysconfig

CACHED_FUNCTION = type(functools.cache(len))


@functools.cache
def _get_library_directories() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    directories = (paths["stdlib"], *site.getsitepackages(), site.getusersitepackages())
    return tuple(os.path.join(directory, "") for directory in directories)


def is_user_file(path: str | None) -> bool:
    return bool(path and path.endswith(".py") and not path.startswith(_get_library_directories()))


def is_user_module(name: str | None) -> bool:
    """Also true for a notebook or script, and for code that belongs to no module."""
    if name == "__main__" or name not in sys.modules:
        return True
    path = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    return name.partition(".")[0] != "mrql" and is_user_file(path)
