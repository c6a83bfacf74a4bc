"""List a local directory or a prefix in object storage."""

import os
from collections.abc import Callable
from typing import Any

from mrql.runtime.filesystem.files import is_remote, resolve_filesystem

# An `os.DirEntry`, or a pyarrow `FileInfo` in object storage. Both are used unwrapped, so that a
# local listing costs no `stat` call and no extra object for each file.
type Entry = os.DirEntry[str] | Any


def list_files(
    directory: str,
    *,
    recursive: bool = True,
    exclude: Callable[[str], bool] | None = None,
    follow_symlinks: bool = False,
    ignored_errors: tuple[type[OSError], ...] = (FileNotFoundError,),
) -> dict[str, Entry]:
    """Return the entries under `directory` by relative path, in no particular order.

    A subdirectory is replaced by its entries if `recursive`, and is an entry itself otherwise.
    The same holds for a link to a directory only with `follow_symlinks`; without, it is an entry.
    A file or subdirectory whose name satisfies `exclude` is omitted. A local directory whose
    listing raises one of `ignored_errors` counts as empty, and so does a missing remote prefix.
    """
    if is_remote(directory):
        return _list_objects(directory, recursive, exclude)
    entries: dict[str, Entry] = {}
    pending = [(directory, "")]
    while pending:
        path, prefix = pending.pop()
        try:
            with os.scandir(path) as iterator:
                children = list(iterator)
        except ignored_errors:
            continue
        for child in children:
            name = child.name
            if exclude is not None and exclude(name):
                continue
            if recursive and child.is_dir(follow_symlinks=follow_symlinks):
                pending.append((child.path, f"{prefix}{name}/"))
            else:
                entries[prefix + name] = child
    return entries


def get_size(entry: Entry) -> int:
    """Return the size in bytes. For a symbolic link, it is that of the link itself."""
    if isinstance(entry, os.DirEntry):
        return os.lstat(entry.path).st_size
    return int(entry.size)


def is_modified_before(entry: Entry, timestamp: float) -> bool:
    """`timestamp` is in seconds since the epoch. False if the modification time is unknown."""
    if isinstance(entry, os.DirEntry):
        return os.lstat(entry.path).st_mtime < timestamp
    return entry.mtime_ns is not None and entry.mtime_ns < timestamp * 1e9


def _list_objects(
    url: str, recursive: bool, exclude: Callable[[str], bool] | None
) -> dict[str, Entry]:
    from pyarrow.fs import FileSelector

    filesystem, root = resolve_filesystem(url)
    selector = FileSelector(root, allow_not_found=True, recursive=recursive)
    entries = {
        info.path.removeprefix(f"{root}/"): info
        for info in filesystem.get_file_info(selector)
        if info.is_file or not recursive
    }
    if exclude is None:
        return entries
    return {path: info for path, info in entries.items() if not any(map(exclude, path.split("/")))}
