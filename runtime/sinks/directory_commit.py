"""Publish staged files as a directory, and determine which existing files are retained."""

import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Literal

from mrql.common.errors import Error
from mrql.runtime.filesystem.files import detect_format, is_hidden, is_remote, resolve_filesystem
from mrql.runtime.filesystem.listing import get_size, list_files
from mrql.runtime.sinks.staging import STAGING_PREFIX, move_file, swap_directory
from mrql.runtime.sources.manifest import MANIFEST, Manifest, compute_file_fingerprint

type OverwriteMode = Literal["nothing", "everything", "partitions"]


class OutputDirectory:
    """A snapshot of an output directory. Files are named by their relative paths."""

    def __init__(self, path: str, label: str, overwrite: OverwriteMode) -> None:
        self._path, self._label, self._overwrite = path, label, overwrite
        self._sizes = {
            name: get_size(entry)
            for name, entry in list_files(path).items()
            if not name.startswith((MANIFEST, STAGING_PREFIX))
        }
        self._manifest = Manifest.read(path)

    def find_replaced_files(self, names: Collection[str]) -> set[str]:
        """Return the files that `names` replace. Raises if one is data that mrql did not write."""
        if self._sizes and self._overwrite == "nothing":
            hint = "add OVERWRITE, or OVERWRITE_PARTITIONS to replace only the partitions written"
            raise Error(f"the directory {self._label} is not empty", hint=hint)
        partitions = {os.path.dirname(name) for name in names}
        replaced_names = set()
        for name, size in self._sizes.items():
            if self._overwrite == "partitions" and os.path.dirname(name) not in partitions:
                continue
            if compute_file_fingerprint(name, size) in self._manifest.fingerprints:
                replaced_names.add(name)
            elif _is_data_file(name):
                message = f"{self._label} contains {name}, which mrql did not write"
                raise Error(message, hint="move that file away, or write to another directory")
        return replaced_names

    def check_layout(self, partition_types: Mapping[str, str]) -> None:
        existing_columns = list(self._manifest.types)
        if (
            self._overwrite == "partitions"
            and self._manifest.fingerprints
            and existing_columns != list(partition_types)
        ):
            raise Error(f"{self._label} is partitioned by ({', '.join(existing_columns)})")

    def publish(
        self,
        staged_paths: Mapping[str, str],
        partition_types: dict[str, str],
        staging_directory: str,
    ) -> None:
        """`staged_paths` maps each new relative path to the path of its staged file."""
        replaced_names = self.find_replaced_files(staged_paths)
        retained_names = self._sizes.keys() - replaced_names
        signatures = self._manifest.fingerprints & {
            compute_file_fingerprint(name, self._sizes[name]) for name in retained_names
        }
        signatures |= {
            compute_file_fingerprint(name, _get_file_size(path))
            for name, path in staged_paths.items()
        }
        manifest = Manifest(signatures, partition_types)
        if os.path.dirname(staging_directory) == self._path:
            self._replace_files(staged_paths, replaced_names, manifest)
        else:
            self._replace_directory(
                staged_paths, retained_names, manifest, f"{staging_directory}/new"
            )

    def _replace_directory(
        self,
        staged_paths: Mapping[str, str],
        retained_names: set[str],
        manifest: Manifest,
        new_directory: str,
    ) -> None:
        os.mkdir(new_directory)
        for name in retained_names:
            _link_or_copy(f"{self._path}/{name}", f"{new_directory}/{name}")
        for name, path in staged_paths.items():
            move_file(path, f"{new_directory}/{name}")
        manifest.write(new_directory)
        swap_directory(new_directory, self._path)

    def _replace_files(
        self, staged_paths: Mapping[str, str], replaced_names: set[str], manifest: Manifest
    ) -> None:
        """The manifest lists old and new files meanwhile, so a re-run repairs an interruption."""
        manifest._replace(fingerprints=manifest.fingerprints | self._manifest.fingerprints).write(
            self._path
        )
        for name, path in staged_paths.items():
            move_file(path, f"{self._path}/{name}")
        filesystem, root = resolve_filesystem(self._path)
        for name in replaced_names - staged_paths.keys():
            filesystem.delete_file(f"{root}/{name}")
            if not is_remote(self._path) and "/" in name:
                with suppress(OSError):
                    os.removedirs(os.path.dirname(f"{root}/{name}"))
        manifest.write(self._path)


def _is_data_file(name: str) -> bool:
    return detect_format(name) not in (None, "lines") and not any(map(is_hidden, name.split("/")))


def _get_file_size(path: str) -> int:
    filesystem, key = resolve_filesystem(path)
    return int(filesystem.get_file_info(key).size)


def _link_or_copy(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # Not every file system has hard links.
        shutil.copy2(source, target, follow_symlinks=False)
