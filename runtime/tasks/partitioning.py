"""Hash and range partitioning: compute the bucket index of each row."""

from collections.abc import Callable

import numpy as np

from mrql.planner.stages import HashPartitioner, Partitioner, RangePartitioner
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.kernels import sorting
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.keys.encoding import encode_sortable_bytes, find_run_starts
from mrql.runtime.keys.hash_table import assign_buckets
from mrql.runtime.keys.sorting import argsort_rows
from mrql.runtime.shuffle.inputs import TaskInputs


def make_bucket_function(
    partitioner: Partitioner | None, inputs: TaskInputs, context: Context
) -> Callable[[Batch], Ints | None]:
    match partitioner:
        case HashPartitioner(keys, bucket_count):
            return lambda batch: assign_buckets([batch[key] for key in keys], bucket_count)
        case RangePartitioner(sort_keys, _, sample):
            boundaries = inputs.get_or_build(
                sample, sort_keys, lambda: _compute_boundaries(partitioner, inputs, context)
            )
            return lambda batch: _find_range_buckets(
                _encode_sort_keys(batch, partitioner), boundaries
            )
        case _:
            return lambda batch: None


def _encode_sort_keys(batch: Batch, partitioner: RangePartitioner) -> Array:
    sort_keys = partitioner.keys
    return encode_sortable_bytes(
        [batch[key.column] for key in sort_keys], [key[1:] for key in sort_keys]
    )


def _compute_boundaries(
    partitioner: RangePartitioner, inputs: TaskInputs, context: Context
) -> Array:
    """Return the lower bound of each bucket after the first, balancing the sample weights."""
    columns = partitioner.sample.columns
    sample = Batch.concat(list(inputs.read(partitioner.sample, context)), columns)
    keys = _encode_sort_keys(sample, partitioner)
    order = argsort_rows([keys])
    starts = np.flatnonzero(find_run_starts([arrays.take(keys, order)]))
    weights = arrays.get_values(sample[columns[-1]])[order]
    cumulative, total = (np.cumsum(weights) - weights)[starts], weights.sum()
    boundary_runs, previous = [], 0
    # Divide the remaining weight equally, so that a frequent key does not empty later buckets.
    for remaining in range(partitioner.bucket_count, 1, -1):
        if previous + 1 >= len(starts):
            break
        target = cumulative[previous] + (total - cumulative[previous]) / remaining
        upper = min(int(np.searchsorted(cumulative, target)), len(starts) - 1)
        is_lower_closer = target - cumulative[upper - 1] < cumulative[upper] - target
        boundary_runs.append(previous := max(upper - int(is_lower_closer), previous + 1))
    return arrays.take(keys, order[starts[np.array(boundary_runs, np.int64)]])


def _find_range_buckets(keys: Array, boundaries: Array) -> Ints:
    buckets = np.empty(len(keys), np.int64)
    scratch = np.empty(len(boundaries), np.uint64)
    sorting.count_not_above(
        *arrays.get_text_parts(keys), *arrays.get_text_parts(boundaries), scratch, buckets
    )
    return buckets
