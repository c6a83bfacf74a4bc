"""Column statistics estimated from a sample."""

import numpy as np
import pyarrow.compute as pc

from mrql.planner.plan import ColumnStatistics
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array

SAMPLE_ROWS = 8192


def estimate_statistics(sample: Array, total_rows: float) -> ColumnStatistics:
    """Bounds are set only if `sample` is the entire column, because files are often sorted."""
    if not len(sample):
        return ColumnStatistics()
    sample = arrays.decode_dictionary(sample)
    null_fraction = sample.null_count / len(sample)
    width = sample.nbytes / len(sample)
    non_null = sample.drop_null()
    if not len(non_null) or sample.type.num_fields:
        return ColumnStatistics(null_fraction=null_fraction, width=width)
    low = high = None
    if len(sample) >= total_rows and arrays.is_fixed_width(sample.type):
        numbers = arrays.get_values(non_null)
        if np.isfinite(numbers).all():
            low, high = numbers.min().item(), numbers.max().item()
    return ColumnStatistics(
        low,
        high,
        _estimate_distinct_count(non_null, total_rows / len(sample)),
        null_fraction,
        width,
    )


def _estimate_distinct_count(sample: Array, scale: float) -> float:
    """Extrapolate the distinct count's growth between half of `sample` and all of it by `scale`."""
    sample_distinct = len(pc.unique(sample))
    first_half_distinct = len(pc.unique(sample[: len(sample) // 2]))
    growth = min((sample_distinct - first_half_distinct) / max(first_half_distinct, 1), 1)
    return float(sample_distinct * max(scale, 1) ** growth)
