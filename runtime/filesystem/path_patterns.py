"""Expand the path, directory or glob that a query reads into a list of files."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from operator import attrgetter

from mrql.common.errors import Error
from mrql.runtime.filesystem.files import (
    MAX_CONCURRENT_REQUESTS,
    File,
    get_local_version,
    get_remote_version,
    is_hidden,
    is_remote,
    resolve_filesystem,
    to_absolute_path,
    translate_read_errors,
)
from mrql.runtime.filesystem.listing import list_files

_WILDCARD = re.compile(r"[*?[]")


def find_files(pattern: str) -> list[File]:
    """Return the files of a path, directory or glob, sorted by name. No match is an error."""
    with translate_read_errors(pattern):
        files = _find_remote(pattern) if is_remote(pattern) else _find_local(pattern)
    if not files:
        raise Error(f'no file matches "{pattern}"')
    return sorted(files, key=attrgetter("name"))


def matches_glob(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether the components of a glob match the components of a path.

    Unlike in `glob.translate` and `PurePath.full_match`, a component such as `[1]` also matches
    itself, and a character class such as `[!a]` never matches a slash.
    """
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return any(matches_glob(pattern[1:], parts[skip:]) for skip in range(len(parts) + 1))
    first_matches = parts[0] == pattern[0] or (
        _WILDCARD.search(pattern[0]) and fnmatchcase(parts[0], pattern[0])
    )
    return bool(first_matches) and matches_glob(pattern[1:], parts[1:])


def _find_local(pattern: str) -> list[File]:
    pattern = os.path.expanduser(pattern)
    if not (pattern and os.path.lexists(to_absolute_path(pattern))):
        names = list(_expand_glob(pattern))
    elif os.path.isdir(pattern):
        names = _list_visible_files(pattern)
    elif stat.S_ISREG(os.stat(pattern).st_mode):
        names = [pattern]
    else:
        raise Error(f"{pattern} is not a regular file", hint="save it to a file first")
    prefix = "" if os.path.isabs(pattern) else os.path.join(os.getcwd(), "")
    return [
        File(name, prefix + name, status.st_size, get_local_version(status))
        for name, status in zip(names, map(os.stat, names), strict=True)
        if stat.S_ISREG(status.st_mode)
    ]


def _list_visible_files(directory: str) -> list[str]:
    entries = list_files(directory, exclude=is_hidden, follow_symlinks=True, ignored_errors=())
    return [entry.path for entry in entries.values()]


def _expand_glob(pattern: str) -> Iterator[str]:
    """`**` does not follow symbolic links, which could form a cycle."""
    parts = pattern.split("/")
    if "**" not in parts:
        yield from glob.iglob(pattern)
        return
    root_length = parts.index("**")
    for root in glob.iglob("/".join([*parts[:root_length], ""])) if root_length else [""]:
        for path in list_files(root or ".", exclude=_is_dotfile, ignored_errors=(OSError,)):
            if matches_glob(parts[root_length:], path.split("/")):
                yield root + path


def _find_remote(pattern: str) -> list[File]:
    filesystem, key = resolve_filesystem(pattern)
    scheme = pattern.partition("://")[0]

    def describe_object(key: str) -> File:
        url = f"{scheme}://{key}"
        with filesystem.open_input_file(key) as stream:
            return File(url, url, stream.size(), get_remote_version(stream))

    if filesystem.get_file_info(key).is_file:
        return [describe_object(key)]
    parts = key.split("/")
    root_length = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    glob_parts = parts[root_length:]
    entries = list_files(
        f"{scheme}://{'/'.join(parts[:root_length])}",
        recursive=len(glob_parts) != 1 or glob_parts == ["**"],
        exclude=_is_dotfile if glob_parts else is_hidden,
    )
    keys = [
        entry.path
        for path, entry in entries.items()
        if entry.is_file and (not glob_parts or matches_glob(glob_parts, path.split("/")))
    ]
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        return list(pool.map(describe_object, keys))


def _is_dotfile(name: str) -> bool:
    return name.startswith(".")
