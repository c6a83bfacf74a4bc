"""Every record of the sqllogictest corpus that DuckDB passes, mrql passes.

A fixed sample of each file runs by default, and all of it with MRQL_SQLLOGICTEST=all.
"""

import os
from pathlib import Path

import pytest

from tests.support.corpora import require_corpus
from tests.support.oracle import Oracle
from tests.support.sqllogictest import find_mismatch, read_records

SAMPLE_SIZE = 25
CORPORA = os.environ.get("MRQL_CORPORA")
FILES = sorted(Path(CORPORA, "sqllogictest").glob("*.test")) if CORPORA else []


# An empty parameter list is a collection error, so a placeholder reports the missing corpus.
@pytest.mark.parametrize("name", [path.stem for path in FILES] or ["select1"])
def test_mrql_passes_the_records_that_duckdb_passes(name):
    records = list(read_records(require_corpus(f"sqllogictest/{name}.test")))
    run_all = os.environ.get("MRQL_SQLLOGICTEST") == "all"
    step = 1 if run_all else max(len(records) // SAMPLE_SIZE, 1)
    mismatches, checked_count = {}, 0
    with Oracle() as oracle:
        for index, record in enumerate(records):
            if not record.type_codes:
                oracle.execute(record.sql)
            elif index % step == 0:
                checked_count += 1
                if mismatch := find_mismatch(record, oracle):
                    mismatches[record.sql] = mismatch
    assert checked_count
    assert mismatches == {}
