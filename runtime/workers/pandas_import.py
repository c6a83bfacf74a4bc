"""pyarrow imports pandas, where it is installed, to build its first array: 240 ms and 50 MB."""

import sys

import pyarrow as pa


class _PandasBlocker:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ImportError(name)


def prevent_pandas_import() -> None:
    """Make pyarrow's one-time pandas import fail. `import pandas` and `to_pandas` still work."""
    finder = _PandasBlocker()
    sys.meta_path.insert(0, finder)
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(finder)
