"""The execution context of a task."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from mrql.planner.settings import Settings


@dataclass
class Context:
    settings: Settings
    # Derived from the query, the stage and the task; equal on every attempt.
    seed: tuple[int, ...] = ()
    spill_directory: str | None = None  # Spill files are anonymous and need no cleanup.
    task_index: int = 0  # The task's index in its stage.
    current_input: str | None = None  # The file being read, for error messages.
    # Summed for --stats: rows_in, rows_out, combine_in, combine_out, bytes_spilled, and more.
    counters: Counter[str] = field(default_factory=Counter)
    # Picklable reports from a reader, which its source validates when the stage ends.
    scan_diagnostics: list[object] = field(default_factory=list)
    # Recent memory maps of input files, reusable by the query's later tasks in this process.
    memory_maps: dict[object, pa.Buffer] = field(default_factory=dict)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed or None)
