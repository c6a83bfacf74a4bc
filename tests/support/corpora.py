"""Third-party test data, which is not part of the repository."""

import os
from pathlib import Path

import pytest


def require_corpus(name=""):
    """Return the path `name` under MRQL_CORPORA. Skip the test if that variable is unset."""
    if not (root := os.environ.get("MRQL_CORPORA")):
        if os.environ.get("MRQL_REQUIRE_CORPORA") == "1":
            pytest.fail("MRQL_REQUIRE_CORPORA=1, but MRQL_CORPORA is not set", pytrace=False)
        pytest.skip("MRQL_CORPORA is not set")
    path = Path(root, name)
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        pytest.fail(f"{path} is missing or empty: check MRQL_CORPORA", pytrace=False)
    return path
