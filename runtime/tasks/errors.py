"""Convert any exception to an `Error` with a user-facing message."""

import contextlib
import errno
import traceback
from collections.abc import Iterator

from mrql.common.errors import Error


class Interrupted(Error):
    """The query stopped for an external reason, so a later run may resume from its checkpoint."""


def convert_exception(exception: Exception, input_name: str | None = None) -> Error:
    location = f" while reading {input_name}" if input_name else ""
    match exception:
        case Error():
            return exception
        case OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG):
            return Interrupted(
                "the disk is full", hint="free some space, or move --temp to another disk"
            )
        case MemoryError():
            return Interrupted(f"out of memory{location}", hint="give a smaller --memory budget")
        case OSError():
            return Interrupted(f"{exception}{location}")
        case RecursionError():
            return Error("the query is nested too deeply")
        case OverflowError():
            return Error(f"a value is too large{location}: {exception}")
    error = Error(f"internal error{location}: {type(exception).__name__}: {exception}")
    error.add_note("".join(traceback.format_exception(exception)))
    return error


@contextlib.contextmanager
def convert_exceptions() -> Iterator[None]:
    """Re-raise every `Exception` as an `Error`."""
    try:
        yield
    except Error:
        raise
    except Exception as exception:
        raise convert_exception(exception) from None
