"""Digests of the plan, settings and engine code that a task's output depends on."""

import dataclasses
import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import mrql.planner
import mrql.runtime
from mrql.common.digests import compute_digest
from mrql.common.errors import Span
from mrql.planner.expressions import Call, Column, InList, Literal, is_volatile
from mrql.planner.plan import Plan, Write, walk_plan
from mrql.planner.settings import Settings
from mrql.planner.stages import ReadStage
from mrql.planner.traversal import get_expressions
from mrql.planner.types import Type
from mrql.runtime.tasks.task import TaskTemplate

# These affect where and how fast a task runs, but not its output.
_IGNORED_SETTINGS = (
    *("workers", "memory", "temp", "checkpoint", "ray", "start_timestamp"),
    *("backup_tasks", "backup_after", "heartbeat_timeout", "inline_size"),
)


def is_random(plan: Plan) -> bool:
    return any(is_volatile(expr) for node in walk_plan(plan) for expr in get_expressions(node))


class WorkDigest:
    """The digest of a branch. Columns and stages are numbered in order of appearance.

    `value` is None if its outputs must not be reused. `stages` has the input stages, in that order.
    """

    def __init__(self, work: TaskTemplate, settings: Settings, run_seed: int) -> None:
        self.stages: dict[int, int] = {}
        self._column_indices: dict[Column, int] = {}
        self._settings = settings
        self._run_seed = run_seed
        self._is_reusable = True
        setting_values = [
            getattr(settings, field.name)
            for field in dataclasses.fields(settings)
            if field.name not in _IGNORED_SETTINGS
        ]
        normalized_work = self._normalize(work)
        self.value = (
            compute_digest(compute_engine_version(), setting_values, normalized_work)
            if self._is_reusable
            else None
        )

    def _normalize(self, item: Any) -> object:
        match item:
            case None | str() | int() | float() | bytes() | Type() | Literal():
                return item
            case Span():
                return None
            case Column():
                return (self._column_indices.setdefault(item, len(self._column_indices)), item.type)
            case InList():
                return ("in", self._normalize(item.operand), item.values)
            case ReadStage(stage, read_mode, items):
                return (
                    self.stages.setdefault(stage, len(self.stages)),
                    read_mode,
                    self._normalize(items),
                )
            case Write():  # Its staged files are deleted before the next run.
                self._is_reusable = False
                return None
            case dict():
                return self._normalize(tuple(item.items()))
            case tuple() | list():
                return [self._normalize(part) for part in item]
        parts = [
            self._fingerprint_function(item.udf)
            if field.name == "udf"
            else self._normalize(getattr(item, field.name))
            for field in dataclasses.fields(item)
        ]
        reads_clock = isinstance(item, Call) and not item.arguments
        return (type(item).__name__, parts, self._settings.start_timestamp if reads_clock else None)

    def _fingerprint_function(self, function: Any) -> object:
        """Without a declared `version`, include the run seed: only a resumed run can reuse it."""
        if function is None:
            return None
        if (code_digest := function.get_digest()) is None:
            self._is_reusable = False
        return (code_digest, function.version, self._run_seed if function.version is None else None)


@cache
def compute_engine_version() -> str:
    """Digest the engine's source and dependency versions, since any change may alter outputs."""
    directories = [Path(package.__path__[0]) for package in (mrql.planner, mrql.runtime)]
    code_hash = hashlib.sha256()
    for path in sorted(path for directory in directories for path in directory.rglob("*.py")):
        code_hash.update(path.read_bytes())
    return compute_digest(
        code_hash.hexdigest(), sys.version_info[:2], pa.__version__, np.__version__
    )
