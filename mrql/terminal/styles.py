"""ANSI styles, and escaping of control characters in all other terminal output."""

import os
import re
from typing import TextIO

BOLD, DIM, RED, YELLOW, BLUE = "1", "2", "1;31", "33", "1;34"

# Control characters, line separators, and bidirectional formatting characters.
CONTROL_CHARACTERS = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
_CONTROL_PATTERN = re.compile(CONTROL_CHARACTERS)


def escape_controls(text: str, allowed: str = "") -> str:
    """Replace each control character of `text` not in `allowed` with an escape like `\\x1b`."""
    return _CONTROL_PATTERN.sub(
        lambda match: match[0] if match[0] in allowed else ascii(match[0])[1:-1], text
    )


class Colorizer:
    """Applies ANSI styles if `stream` is a terminal, unless NO_COLOR or TERM disables them."""

    def __init__(self, stream: TextIO) -> None:
        color_allowed = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._enabled = color_allowed and stream.isatty()

    def __call__(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._enabled else text
