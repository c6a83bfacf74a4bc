"""Records of another version, and the restricted unpickler.

format_1/ is the checkpoint that an earlier release wrote for `QUERY`, with the directory in its
records changed to /checkpoint. Those records name modules and classes that no longer exist.
"""

import io
import os
import pickle
import shutil
from pathlib import Path

import pytest

import mrql
from mrql.runtime.checkpoints.remote import RemoteOutput, RemoteStorage, _SegmentLocation
from mrql.runtime.shuffle.file_format import ShuffleWriteStats
from mrql.runtime.shuffle.store import FileOutput
from mrql.runtime.tasks.attempt import TaskSuccess

QUERY = "SELECT sum(range) FROM range(10)"
FIXTURE = Path(__file__).parent / "format_1"
OLD_RECORDS = sorted(path for path in FIXTURE.glob("tasks/*") if not path.suffix)


@pytest.fixture
def checkpoint(tmp_path):
    directory = shutil.copytree(FIXTURE, tmp_path / "checkpoint", copy_function=shutil.copyfile)
    directory.chmod(0o700)
    return directory


def count_reused_tasks(checkpoint):
    with mrql.Engine(workers=1, checkpoint=checkpoint) as engine:
        result = engine.sql(QUERY)
    assert result.to_arrow()[0].to_pylist() == [45]
    return result.stats.counters["tasks_reused"]


def load_restricted(content):
    return RemoteStorage.unpickler(io.BytesIO(content)).load()


def test_an_old_checkpoint_is_accepted_and_its_tasks_are_recomputed(checkpoint):
    assert [count_reused_tasks(checkpoint) for _ in range(2)] == [0, 2]
    assert (checkpoint / "format").read_bytes() == (FIXTURE / "format").read_bytes()
    assert os.listdir(checkpoint / "jobs") == os.listdir(FIXTURE / "jobs")
    assert set(os.listdir(checkpoint / "tasks")).isdisjoint(os.listdir(FIXTURE / "tasks"))


def test_an_old_record_under_a_current_digest_is_ignored(checkpoint):
    count_reused_tasks(checkpoint)
    records = [path for path in checkpoint.glob("tasks/*") if not path.suffix]
    for old_record, record in zip(OLD_RECORDS, records, strict=True):
        shutil.copyfile(old_record, record)
    assert [count_reused_tasks(checkpoint) for _ in range(2)] == [0, 2]


def test_the_restricted_unpickler_loads_a_current_record():
    output = RemoteOutput("s3://bucket/tasks/a-b.arrow", 8, [[_SegmentLocation(range(2), 8, 0)]])
    success = TaskSuccess(
        output, ShuffleWriteStats(1, 8, [1, 0], [8, 0]), None, [], {"rows_out": 1}
    )
    assert repr(load_restricted(pickle.dumps(success))) == repr(success)


@pytest.mark.parametrize("value", [os.getpid, Path("a"), FileOutput("a", 1, 2), RemoteStorage])
def test_the_restricted_unpickler_rejects_other_globals(value):
    with pytest.raises(pickle.UnpicklingError):
        load_restricted(pickle.dumps(value))
