"""A SQL-like dataflow language that runs as MapReduce stages on every core.

Exports are imported lazily, so that `mrql --help` and the workers import only what they need.
"""

import importlib
import os

TYPE_CHECKING = False  # Avoids importing `typing`.
if TYPE_CHECKING:
    from mrql.common.errors import Error
    from mrql.engine import Engine
    from mrql.job import Job, compile
    from mrql.result import Result
    from mrql.runtime.udf.decorators import aggregate, function, mapper, reducer

__all__ = [
    "Engine",
    "Error",
    "Job",
    "Result",
    "aggregate",
    "compile",
    "function",
    "mapper",
    "reducer",
]

_EXPORT_MODULES = {
    "Engine": "mrql.engine",
    "Error": "mrql.common.errors",
    "Result": "mrql.result",
    **dict.fromkeys(("Job", "compile"), "mrql.job"),
    **dict.fromkeys(("aggregate", "function", "mapper", "reducer"), "mrql.runtime.udf.decorators"),
}


def __getattr__(name: str) -> object:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'mrql' has no attribute {name!r}")
    return getattr(importlib.import_module(_EXPORT_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__


# Python started in a checkout finds this directory before any installed copy. There the
# subpackages are its siblings, so add the checkout root to `__path__`.
if os.path.exists(os.path.join(_checkout := os.path.dirname(__path__[0]), "grammar", "mrql.lark")):
    __path__.append(_checkout)
