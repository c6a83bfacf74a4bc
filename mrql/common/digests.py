"""A process-independent digest of Python values."""

import hashlib


def compute_digest(*parts: object) -> str:
    """Return the SHA-256 of `repr(parts)`, which must be the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()
