"""The user's private cache directory for parser tables and compiled kernels."""

import contextlib
import os
import stat
import tempfile
from functools import cache


@cache
def get_cache_directory() -> str | None:
    """Try the user's cache directory, then the temporary one. None if neither is usable."""
    cache_root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return _ensure_private_directory(os.path.join(cache_root, "mrql")) or _ensure_private_directory(
        os.path.join(tempfile.gettempdir(), f"mrql.cache.{os.getuid()}")
    )


def _ensure_private_directory(directory: str) -> str | None:
    """Create `directory` and return it, or None unless only the current user can write to it.

    Machine code is loaded from it.
    """
    with contextlib.suppress(OSError):
        os.makedirs(directory, mode=0o700, exist_ok=True)
        link_status, status = os.lstat(directory), os.stat(directory)
        others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if link_status.st_uid == status.st_uid == os.getuid() and not others_can_write:
            return directory if os.access(directory, os.W_OK) else None
    return None
