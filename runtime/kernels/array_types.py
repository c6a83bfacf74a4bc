"""Type aliases for the numpy arrays that kernels take."""

from typing import Any

import numpy as np
import numpy.typing as npt

type Numbers = npt.NDArray[Any]
type Ints = npt.NDArray[np.int64]
type Words = npt.NDArray[np.uint64]
type Floats = npt.NDArray[np.float64]
type Bytes = npt.NDArray[np.uint8]
type Mask = npt.NDArray[np.bool_]
