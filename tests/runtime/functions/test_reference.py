"""The function reference is complete and up to date."""

import subprocess
import sys

from docs.make_functions import PAGE_PATH, group_sections, render_page


def test_reference_page_is_up_to_date():
    assert PAGE_PATH.read_text(encoding="utf-8") == render_page(), (
        "run: python docs/make_functions.py"
    )


def test_every_function_has_help():
    assert not [
        entry.names for _, entries in group_sections() for entry in entries if not entry.help
    ]


def test_function_lookup_does_not_import_numba_pandas_or_lark():
    script = (
        "import sys; from mrql.runtime.expressions import registry; registry.get_names();"
        "print(sorted({'numba', 'pandas', 'lark'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
