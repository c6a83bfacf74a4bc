"""The manifest of an output directory: the files that mrql wrote, and partition column types.

It is encoded in the names of empty files, because some directory readers skip only empty files.
"""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

from mrql.common.digests import compute_digest
from mrql.runtime.filesystem.files import resolve_filesystem

MANIFEST = ".mrql-manifest"
_FINGERPRINTS_PER_ENTRY = 10


def compute_file_fingerprint(name: str, size: int) -> str:
    """Identify a file by its `size` and its path `name`, relative to the output directory."""
    return compute_digest(name, size)[:16]


class Manifest(NamedTuple):
    fingerprints: frozenset[str]
    types: dict[str, str]

    @classmethod
    def read(cls, directory: str) -> Manifest:
        entries = [name.split("+") for name in sorted(_list_entries(directory))]
        fingerprints = [
            fingerprint
            for tag, *fingerprints in entries
            if tag == "files"
            for fingerprint in fingerprints
        ]
        columns = [rest[1:] for tag, *rest in entries if tag == "column" and len(rest) == 3]
        return cls(
            frozenset(fingerprints),
            {unquote(name): unquote(type_name) for name, type_name in columns},
        )

    def write(self, directory: str) -> None:
        filesystem, path = resolve_filesystem(f"{directory}/{MANIFEST}")
        old_entries, new_entries = _list_entries(directory), set(self._encode_entries())
        if not old_entries:
            filesystem.create_dir(path)
        for name in new_entries - old_entries:
            filesystem.open_output_stream(f"{path}/{name}").close()
        for name in old_entries - new_entries:
            filesystem.delete_file(f"{path}/{name}")

    def _encode_entries(self) -> Iterable[str]:
        fingerprints = sorted(self.fingerprints)
        for start in range(0, len(fingerprints), _FINGERPRINTS_PER_ENTRY):
            yield "+".join(["files", *fingerprints[start : start + _FINGERPRINTS_PER_ENTRY]])
        for index, (name, type_name) in enumerate(self.types.items()):
            yield f"column+{index:03}+{quote(name, safe='')}+{quote(type_name, safe='')}"


def _list_entries(directory: str) -> set[str]:
    from pyarrow.fs import FileSelector

    filesystem, path = resolve_filesystem(f"{directory}/{MANIFEST}")
    try:
        return {info.base_name for info in filesystem.get_file_info(FileSelector(path))}
    except OSError:  # An unreadable manifest lists no files.
        return set()
