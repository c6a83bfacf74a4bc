from pathlib import Path

import pytest

from mrql.common.atomic_write import write_atomically


def test_the_old_content_stays_until_the_write_succeeds(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with write_atomically(path) as temporary_path:
        Path(temporary_path).write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_write_leaves_no_temporary_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        Path(temporary_path).write_text("new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
