"""Execute SET and RESET."""

from collections.abc import Mapping

from mrql.planner.binding import statements
from mrql.planner.settings import parse_setting_value, resolve_setting_name
from mrql.runtime.session.catalog import Definitions
from mrql.runtime.workers.resource_limits import resolve_settings


def apply_setting(
    statement: statements.Set, definitions: Definitions, defaults: Mapping[str, object]
) -> None:
    """RESET restores the value in `defaults`, or else the automatic one."""
    name = resolve_setting_name(statement.name, statement.span)
    overrides = {key: value for key, value in definitions.setting_overrides.items() if key != name}
    if (literal := statement.value) is not None:
        scale = literal.type.scale
        value = literal.value / 10**scale if scale and literal.value else literal.value
        overrides[name] = parse_setting_value(name, value, statement.span)
    elif name in defaults:
        overrides[name] = defaults[name]
    resolve_settings(overrides)  # Raises if they are invalid together.
    definitions.setting_overrides = overrides
