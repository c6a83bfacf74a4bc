"""The lifecycle of a checkpoint on any storage: journal, task records and garbage collection."""

import contextlib
import io
import os
import pickle
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from mrql.common.digests import compute_digest
from mrql.common.errors import Error
from mrql.runtime.checkpoints.fingerprints import WorkDigest
from mrql.runtime.checkpoints.storage import CheckpointStorage, is_expired
from mrql.runtime.shuffle.file_format import ShuffleWriteStats
from mrql.runtime.shuffle.store import OutputHandle, OutputStore
from mrql.runtime.sources.protocols import ReadableSplit
from mrql.runtime.tasks.assignment import TaskAssignment
from mrql.runtime.tasks.attempt import BranchWork, TaskSuccess
from mrql.runtime.tasks.errors import Interrupted


class RunContext(NamedTuple):
    """The values that differ between two runs of one query on the same files."""

    start_timestamp: int
    random_seed: int

    @classmethod
    def create(cls) -> RunContext:
        return cls(time.time_ns() // 1000, int.from_bytes(os.urandom(7)))

    @classmethod
    def parse(cls, journal: str) -> RunContext | None:
        """Return None if the text of `journal` is empty or truncated."""
        return cls(*map(int, journal.split())) if journal.endswith("\n") else None

    def __str__(self) -> str:
        return f"{self.start_timestamp} {self.random_seed}\n"


class Checkpoint:
    """The task records that one run of one statement reads and writes."""

    def __init__(self, storage: CheckpointStorage, list_path: str, run_context: RunContext) -> None:
        self.run_context = run_context
        self._storage = storage
        self._list_path = list_path
        self._used_names: set[str] = set()  # Of the outputs that this run reused or recorded.
        self._branch_digests: weakref.WeakKeyDictionary[BranchWork, str | None] = (
            weakref.WeakKeyDictionary()
        )

    def create_store(self, scratch_directory: str | None) -> OutputStore:
        return self._storage.create_store(scratch_directory)

    def find_result(self, name: str) -> TaskSuccess | None:
        """Return the result recorded under the task digest `name`, if its output is intact."""
        try:
            content = io.BytesIO(self._storage.read_record(name))
            success = cast(TaskSuccess, self._storage.unpickler(content).load())
            if (output := self._storage.locate_output(success.output)) is None:
                return None
            write_stats = _convert_bucket_sizes(success.write_stats, np.array)
        except Exception:  # The record is missing, truncated, or not written by this version.
            return None
        self._mark_used(output)
        return success._replace(output=output, write_stats=write_stats)

    def record_result(self, name: str, success: TaskSuccess) -> None:
        self._mark_used(success.output)
        # The restricted unpickler does not load numpy arrays.
        write_stats = _convert_bucket_sizes(success.write_stats, np.ndarray.tolist)
        self._storage.write_record(name, pickle.dumps(success._replace(write_stats=write_stats)))

    def compute_task_digest(
        self, work: BranchWork, task_index: int, assignment: TaskAssignment
    ) -> str | None:
        """Return the digest of all that the task's output depends on; None if it is not reusable.

        Inputs are identified by their unique output names, so recomputing a lost output also
        invalidates every task that read it.
        """
        if work not in self._branch_digests:
            self._branch_digests[work] = self._compute_branch_digest(work)
        if (branch_digest := self._branch_digests[work]) is None:
            return None
        split = assignment.split and cast(ReadableSplit, assignment.split).fingerprint
        sliced_input_names = [
            _get_names(work.inputs[stage])[assignment.outputs.start : assignment.outputs.stop]
            for stage, read_mode in work.reads
            if read_mode == "slice" and assignment.outputs is not None
        ]
        seed = (*work.seed, task_index) if work.seed[0] else None
        return compute_digest(
            branch_digest,
            split,
            sliced_input_names,
            assignment.buckets,
            assignment.part_index,
            assignment.part_count,
            seed,
        )[:32]

    def _compute_branch_digest(self, work: BranchWork) -> str | None:
        work_digest = WorkDigest(work.template, work.settings, self.run_context.random_seed)
        names = {stage: _get_names(outputs) for stage, outputs in work.inputs.items()}
        input_names = {name for stage_names in names.values() for name in stage_names if name}
        if work_digest.value is None or not input_names <= self._used_names:
            return None
        unsliced_stages = {stage for stage, read_mode in work.reads if read_mode != "slice"}
        return compute_digest(
            work_digest.value,
            [names[stage] for stage in work_digest.stages if stage in unsliced_stages],
        )

    def collect_garbage(self) -> None:
        """Rewrite this statement's output list, then delete expired and unreferenced files."""
        storage = self._storage
        removable_names = storage.find_removable(self._read_output_list(self._list_path))
        if removable_names is None:
            return
        storage.write(self._list_path, "".join(f"{name}\n" for name in self._used_names).encode())
        expired_paths = []
        referenced_names: set[str] = set()
        for name, entry in storage.list_directory("jobs").items():
            if is_expired(entry):
                expired_paths.append(f"jobs/{name}")
            elif "." not in name:  # Neither a journal nor a temporary file.
                referenced_names |= self._read_output_list(f"jobs/{name}")
        unreferenced_names = set(removable_names) - referenced_names
        storage.remove([*expired_paths, *(f"tasks/{name}" for name in unreferenced_names)])

    def _mark_used(self, output: OutputHandle) -> None:
        self._used_names.add(output.name)
        self._storage.protect_output(self._list_path, output.name)

    def _read_output_list(self, path: str) -> set[str]:
        """Return the names of the listed outputs and of their records."""
        names = set(self._storage.read(path).decode().split())
        return names | {name.partition("-")[0] for name in names}


@contextlib.contextmanager
def track_run(
    storage: CheckpointStorage, list_path: str, journal_path: str
) -> Iterator[Checkpoint]:
    """Yield the checkpoint of one run, and collect garbage if the run succeeds."""
    with _open_journal(storage, journal_path) as run_context:
        yield (checkpoint := Checkpoint(storage, list_path, run_context))
        storage.flush()
    checkpoint.collect_garbage()


@contextlib.contextmanager
def _open_journal(storage: CheckpointStorage, path: str) -> Iterator[RunContext]:
    """Yield the context of an interrupted run, or a new one.

    The journal is deleted on success and on a query error, and is retained on an interruption.
    """
    with storage.lock_journal(path) as is_acquired:
        if not is_acquired:  # A concurrent run owns the journal: use a new timestamp and seed.
            yield RunContext.create()
            return
        if (run_context := RunContext.parse(storage.read(path).decode())) is None:
            run_context = RunContext.create()
            storage.write(path, str(run_context).encode(), in_place=True)
        try:
            yield run_context
        except Error as error:
            if not isinstance(error, Interrupted):
                _delete_journal(storage, path)
            raise
        _delete_journal(storage, path)


def _delete_journal(storage: CheckpointStorage, path: str) -> None:
    """Truncate it first, so that the next run gets a new context even if deletion is forbidden."""
    with contextlib.suppress(FileNotFoundError):
        storage.write(path, b"", in_place=True)
    storage.remove([path])


def _get_names(outputs: Sequence[OutputHandle | None]) -> list[str]:
    return ["" if output is None else output.name for output in outputs]


def _convert_bucket_sizes(
    write_stats: ShuffleWriteStats, convert: Callable[[Any], Any]
) -> ShuffleWriteStats:
    bucket_sizes = (None if sizes is None else convert(sizes) for sizes in write_stats[2:])
    return ShuffleWriteStats(*write_stats[:2], *bucket_sizes)
