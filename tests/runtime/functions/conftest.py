import pytest

from tests.support.oracle import Oracle


@pytest.fixture(scope="module")
def oracle():
    with Oracle() as instance:
        yield instance
