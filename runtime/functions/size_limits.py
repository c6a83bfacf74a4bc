"""A guard for the functions whose result can be far larger than their arguments."""

import numpy as np

from mrql.common.errors import Error
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.kernels.array_types import Numbers

_MAX_ITEM_COUNT = np.iinfo(np.int32).max


def check_result_size(call: Invocation, counts: Numbers, item_bytes: int = 1) -> None:
    """Raise if a batch of `counts` items per row exceeds `settings.memory` or the item limit."""
    total_count = counts.sum(dtype=np.float64)
    exceeds_item_limit = call.type.is_nested and total_count > _MAX_ITEM_COUNT
    if exceeds_item_limit or total_count * item_bytes > call.context.settings.memory:
        raise Error(
            f"the result of {call.expr.name} is too large: {total_count:,.0f} "
            f"{'items' if call.type.is_nested else 'bytes'} in one batch",
            hint="make it smaller, raise --memory, or lower the setting batch_rows",
        )
