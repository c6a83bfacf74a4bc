from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from mrql.common.errors import Error
from mrql.runtime.casts.arrow_conversion import to_public, to_sql_type, to_storage
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.physical_types import get_public_type, get_storage_type

PRICE = Decimal("-12.34")
CASES = [
    (pa.float16(), 1.5, "FLOAT"),
    (pa.string_view(), "é" * 20, "VARCHAR"),
    (pa.dictionary(pa.int8(), pa.string()), "a", "VARCHAR"),
    (pa.dictionary(pa.int8(), pa.int32()), 7, "INTEGER"),
    (pa.json_(), "[1]", "JSON"),
    (pa.binary(2), b"\xff\0", "BLOB"),
    (pa.date64(), date(1969, 1, 2), "DATE"),
    (pa.time32("s"), time(1, 2, 3), "TIME"),
    (pa.timestamp("ns"), datetime(2024, 1, 2), "TIMESTAMP"),
    (pa.timestamp("s", "Asia/Tokyo"), datetime(2024, 1, 2, tzinfo=UTC), "TIMESTAMP WITH TIME ZONE"),
    (pa.decimal32(5, 2), PRICE, "DECIMAL(5,2)"),
    (pa.decimal64(15, 2), PRICE, "DECIMAL(15,2)"),
    (pa.decimal256(30, 2), PRICE, "DECIMAL(30,2)"),
    (pa.decimal128(3, -2), Decimal(1200), "DECIMAL(5,0)"),
    (pa.large_list(pa.decimal128(4, 2)), [PRICE, None], "DECIMAL(4,2)[]"),
    (pa.list_(pa.string(), 2), ["a", None], "VARCHAR[]"),
    (pa.list_view(pa.int8()), [1], "TINYINT[]"),
    (pa.map_(pa.string(), pa.decimal128(4, 2)), [("k", PRICE)], "MAP(VARCHAR, DECIMAL(4,2))"),
    (pa.struct([("a", pa.list_(pa.string_view()))]), {"a": ["x"]}, "STRUCT(a VARCHAR[])"),
]


def round_trip(array):
    data_type = to_sql_type(array.type)
    stored = to_storage(array, data_type)
    assert arrays.decode_dictionary(stored).type == get_storage_type(data_type)
    public = to_public(stored, data_type)
    public.validate(full=True)
    assert public.type == get_public_type(data_type)
    return public.to_pylist()


@pytest.mark.parametrize(
    ("arrow_type", "value", "type_name"), CASES, ids=[str(case[0]) for case in CASES]
)
def test_sliced_and_chunked_arrays_round_trip(arrow_type, value, type_name):
    array = pa.array([value, None, value, None], arrow_type)
    assert str(to_sql_type(arrow_type)) == type_name
    assert round_trip(array[1:]) == [None, value, None]
    assert round_trip(pa.chunked_array([array[:1], array[:0], array[2:]])) == [value, value, None]


def test_types_that_convert_to_another_representation():
    identifier = UUID(int=2**100 + 5)
    assert round_trip(pa.array([identifier.bytes, None], pa.uuid())) == [str(identifier), None]
    assert round_trip(pc.run_end_encode(pa.array(["a", "a"]))) == ["a", "a"]
    assert round_trip(pa.array([Decimal("1" * 50)])) == ["1" * 50]
    assert round_trip(pa.array([-timedelta(200_000, 1)])) == [(0, -200_000, -(10**9))]


@pytest.mark.parametrize(
    "array",
    [
        pa.array([1], pa.timestamp("ns")),
        pa.array([1], pa.duration("ns")),
        pa.array([(0, 0, 1)], pa.month_day_nano_interval()),
        pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]),
    ],
)
def test_lossy_and_unsupported_conversions_are_rejected(array):
    with pytest.raises(Error, match="Arrow type"):
        round_trip(array)
