"""List items as keys: distinct items within each list, and maps with unique keys."""

import numpy as np

from mrql.common.errors import Error
from mrql.planner.types import (
    Type,
)
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.keys.hash_table import KeyTable


def get_item_keys(lists: Lists) -> list[Array]:
    return [arrays.from_values(lists.parent_indices), lists.items]


def assign_item_ids(lists: Lists) -> tuple[Ints, Mask]:
    """Return an id per item, equal for duplicates within a list, and a first-occurrence mask."""
    ids = KeyTable().insert(get_item_keys(lists), store_keys=False)
    return ids, np.diff(np.maximum.accumulate(ids), prepend=-1) > 0


def build_maps(keys: Lists, values: Array, data_type: Type) -> Array:
    """Build one map per row from `keys` and the `values` aligned with `keys.items`."""
    if keys.items.null_count:
        raise Error("the keys of a map must not be NULL")
    if not assign_item_ids(keys)[1].all():
        raise Error("the keys of a map must be unique")
    arrow_type = get_storage_type(data_type)
    return keys.replace_items(arrays.make_map_entries(keys.items, values, arrow_type)).to_array(
        arrow_type
    )
