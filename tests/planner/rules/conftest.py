import pytest

from tests.support.oracle import Oracle

TABLES = """
CREATE TABLE t (a INTEGER, b INTEGER, s VARCHAR);
INSERT INTO t VALUES (1, 1, '1'), (1, 2, 'x'), (2, NULL, '3'), (3, 3, NULL), (NULL, 1, '5'),
                     (NULL, NULL, '6'), (7, 9, 'y'), (3, 3, NULL);
CREATE TABLE u (a INTEGER, c INTEGER);
INSERT INTO u VALUES (1, 1), (1, 5), (1, 3), (2, NULL), (2, 4), (3, 2),
                     (NULL, 6), (4, NULL), (5, 7);
CREATE TABLE v (c INTEGER, d INTEGER);
INSERT INTO v VALUES (1, 2), (2, 3), (3, 1), (5, NULL), (NULL, 4);
CREATE TABLE nothing (a INTEGER, c INTEGER);
"""


@pytest.fixture(scope="module")
def oracle():
    with Oracle() as oracle:
        oracle.execute(TABLES)
        yield oracle


@pytest.fixture(params=["true", "false"], ids=["optimised", "unoptimised"])
def optimizer_oracle(request, oracle):
    """The oracle, parametrized with the optimiser enabled and disabled."""
    oracle.engine.sql(f"SET optimizer = {request.param}")
    yield oracle
    oracle.engine.sql("SET optimizer = true")
