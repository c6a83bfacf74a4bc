"""Read small tables through dictionary codes."""

import numpy as np

from mrql.runtime.kernels.array_types import Mask, Numbers
from mrql.runtime.kernels.jit import kernel


@kernel
def look_up_codes(table: Mask, codes: Numbers, out: Mask) -> None:
    """The code of a NULL may be out of bounds."""
    last = np.uint32(len(table) - 1)
    for row in range(len(codes)):
        out[row] = table[min(np.uint32(codes[row]), last)]
