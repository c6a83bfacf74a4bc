"""A missing corpus skips a test only if MRQL_CORPORA is unset and not required."""

import pytest

from tests.support.corpora import require_corpus


@pytest.mark.parametrize(
    ("required", "exception_type"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)]
)
def test_unset_variable_fails_only_if_required(monkeypatch, required, exception_type):
    monkeypatch.delenv("MRQL_CORPORA", raising=False)
    monkeypatch.setenv("MRQL_REQUIRE_CORPORA", required)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as caught:
        require_corpus("tpch")
    assert caught.type is exception_type


@pytest.mark.parametrize("name", ["missing", "empty"])
def test_missing_or_empty_corpus_fails(monkeypatch, tmp_path, name):
    (tmp_path / "empty").mkdir()
    monkeypatch.setenv("MRQL_CORPORA", str(tmp_path))
    with pytest.raises(pytest.fail.Exception, match="missing or empty"):
        require_corpus(name)
