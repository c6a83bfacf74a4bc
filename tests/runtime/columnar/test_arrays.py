"""Compare `arrays.take` with pyarrow's `take`."""

import random

import numpy as np
import pyarrow as pa
import pytest

from mrql.runtime.columnar import arrays

TEXT = pa.large_string()
VALUE_FACTORIES = [
    (pa.int8(), lambda n: n % 100),
    (pa.float64(), float),
    (TEXT, lambda n: "é" * (n % 50)),
    (pa.list_(pa.int32()), lambda n: list(range(n % 11))),
    (pa.list_(TEXT), lambda n: [None, str(n)][: n % 3]),
    (pa.map_(TEXT, pa.int64()), lambda n: [(str(k), n) for k in range(n % 3)]),
    (pa.struct([("a", pa.bool_()), ("b", TEXT)]), lambda n: {"a": n % 2 == 0, "b": str(n)}),
    (pa.dictionary(pa.int32(), TEXT), lambda n: str(n % 7)),
]


@pytest.mark.parametrize(
    ("arrow_type", "make_value"),
    VALUE_FACTORIES,
    ids=[str(arrow_type) for arrow_type, _ in VALUE_FACTORIES],
)
@pytest.mark.parametrize("null_fraction", [0, 0.3])
def test_take(arrow_type, make_value, null_fraction):
    rng = random.Random(0)
    values = [None if rng.random() < null_fraction else make_value(n) for n in range(300)]
    array = pa.array(values, arrow_type)[5:]
    rows = np.array(rng.choices(range(len(array)), k=2_000))
    for valid in (None, rows % 3 > 0):
        actual = arrays.take(array, rows, valid)
        actual.validate(full=True)
        indices = pa.array(rows, mask=None if valid is None else ~valid)
        assert actual.to_pylist() == array.take(indices).to_pylist()
