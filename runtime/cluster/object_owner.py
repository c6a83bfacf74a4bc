"""The actor that owns a node's outputs.

A Ray object is lost when the process that created it exits. Workers can crash, and are killed when
a backup attempt finishes first, so they transfer their outputs to a per-node actor that runs no
task.
"""

import os
from typing import Any, NamedTuple

import ray


class OwnedReference(NamedTuple):
    reference: Any
    owner_id: bytes  # Changes when the `ObjectOwner` is restarted.


class ObjectOwner:
    def __init__(self) -> None:
        self._owner_id = os.urandom(8)

    def put(self, content: object) -> OwnedReference:
        return OwnedReference(ray.put(content), self._owner_id)
