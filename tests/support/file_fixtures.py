"""Fixtures for tests that read and write files. A conftest.py imports them all."""

import pytest

import mrql


@pytest.fixture(autouse=True)
def temporary_cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def shared_engine():
    with mrql.Engine(workers=1) as engine:
        yield engine


@pytest.fixture
def engine(shared_engine):
    yield shared_engine
    shared_engine.sql("RESET split_size; RESET TimeZone")


@pytest.fixture
def rows(engine):
    def fetch_rows(sql):
        return list(zip(*(c.to_pylist() for c in engine.sql(sql).to_arrow().columns), strict=True))

    return fetch_rows


@pytest.fixture
def columns(engine):
    """A function that formats the column names and types of a source as one string."""

    def describe_columns(source):
        fields = engine.sql(f"FROM {source}").fields
        return ", ".join(f"{name} {data_type}" for name, data_type in fields)

    return describe_columns


@pytest.fixture
def file_writer(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    return write_file
