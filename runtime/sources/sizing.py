"""The sizes of splits and batches."""

import math

from mrql.planner.settings import MB, Settings

BATCH_BYTES = 16 * MB
_COLUMN_BYTES = MB // 8


def compute_split_bytes(total_bytes: float, settings: Settings) -> float:
    """Return a split size that divides `total_bytes` into equally many tasks for each worker."""
    if settings.split_size is not None:
        return settings.split_size
    task_count = settings.workers * max(-(-total_bytes // (64 * MB * settings.workers)), 1)
    size = max(total_bytes / task_count, MB)
    # With checkpoints, a power of two: added input then rarely moves existing split boundaries.
    return size if settings.checkpoint is None else 1 << int(size).bit_length() - 1


def balance_batch_rows(row_count: int, target_rows: int) -> int:
    """Return the length of equal batches of about `target_rows`, exceeding it by at most 25%."""
    return -(-row_count // max(math.ceil(row_count / target_rows - 0.25), 1))


def compute_batch_rows(settings: Settings, row_bytes: float, column_count: int) -> int:
    """Return the rows per batch. The byte limit grows with `column_count` to amortize overhead."""
    max_bytes = min(max(BATCH_BYTES, column_count * _COLUMN_BYTES), settings.task_memory // 8)
    return max(min(settings.batch_rows, int(max_bytes / max(row_bytes, 1))), 1)
