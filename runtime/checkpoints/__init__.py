"""Persist finished tasks, so that a run can resume, or recompute only what changed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from mrql.common.digests import compute_digest
from mrql.runtime.checkpoints.checkpoint import Checkpoint, track_run
from mrql.runtime.checkpoints.storage import CheckpointStorage
from mrql.runtime.filesystem.files import is_remote


@contextmanager
def open_checkpoint(location: str, statement: str, parameters: object) -> Iterator[Checkpoint]:
    """Open the checkpoint at `location`, a directory or a URL, for one run of `statement`."""
    list_path = f"jobs/{compute_digest(statement)[:32]}"
    journal_path = f"{list_path}-{compute_digest(parameters)[:32]}.journal"
    with (
        closing(_open_storage(location)) as storage,
        track_run(storage, list_path, journal_path) as checkpoint,
    ):
        yield checkpoint


def _open_storage(location: str) -> CheckpointStorage:
    if is_remote(location):
        from mrql.runtime.checkpoints.remote import RemoteStorage

        return RemoteStorage(location)
    from mrql.runtime.checkpoints.local import LocalStorage

    return LocalStorage(location)
