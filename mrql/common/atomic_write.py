"""Write a file so that readers see either all of its content or none of it."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a temporary path in the same directory, and rename it to `path` on success.

    The temporary name is `path` with a unique suffix. On any exception the file is removed.
    """
    temporary_path = f"{os.fspath(path)}.{os.urandom(6).hex()}.partial"
    try:
        yield temporary_path
        os.replace(temporary_path, path)
    except BaseException:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary_path)
        raise
