"""The interactive prompt."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.formatted_text.utils import split_lines
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.output import create_output
from prompt_toolkit.styles import Style

from mrql.grammar.lexer import scan_lexemes
from mrql.grammar.parser import get_keywords, is_complete
from mrql.grammar.words import FUNCTION_ONLY, RESERVED
from mrql.terminal.completion import SqlCompleter
from mrql.terminal.dot_commands import DotCommands, is_command
from mrql.terminal.messages import print_error, print_note
from mrql.terminal.shell import Shell

_STYLE = Style.from_dict(
    {
        "prompt": "bold",
        "keyword": "ansiblue bold",
        "string": "ansigreen",
        "number": "ansimagenta",
        "parameter": "ansiyellow",
        "comment": "ansibrightblack",
    }
)
_STRING_GROUPS = ("escaped", "blob", "dollars", "unfinished")


def run_repl(shell: Shell) -> None:
    shell.engine.warm_up()
    commands = DotCommands(shell)
    session: PromptSession[str] = PromptSession(
        "mrql> ",
        multiline=True,
        prompt_continuation=lambda width, line, wraps: " " * width if wraps else "   -> ",
        lexer=_Highlighter(),
        style=_STYLE,
        include_default_pygments_style=False,
        completer=SqlCompleter(shell),
        complete_while_typing=False,
        history=_open_history(),
        key_bindings=_create_key_bindings(),
        output=create_output(always_prefer_tty=True),
    )
    print_note("End a statement with ;  Tab completes.  .help lists commands.  Ctrl-D quits.")
    while _read_and_evaluate(session, shell, commands):
        pass
    commands.do_output()


def _read_and_evaluate(session: PromptSession[str], shell: Shell, commands: DotCommands) -> bool:
    text = ""
    try:
        text = session.prompt()
        if is_command(text):
            commands.run(text)
        else:
            shell.run(text)
    except EOFError:
        return False
    except KeyboardInterrupt:
        if text:
            print(file=sys.stderr)
            print_note("Cancelled.")
    except Exception as error:  # Even an internal error must not end the session and its tables.
        print_error(error)
    return True


def _create_key_bindings() -> KeyBindings:
    bindings = KeyBindings()

    @bindings.add("enter", filter=has_focus(DEFAULT_BUFFER))
    def handle_enter(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif not buffer.text.strip() or is_command(buffer.text) or is_complete(buffer.text):
            buffer.validate_and_handle()
        else:
            buffer.newline(copy_margin=False)

    return bindings


def _open_history() -> History:
    """Queries may hold secrets, so the history file is created with mode 0600."""
    state_root = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    path = Path(state_root, "mrql", "history")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    except OSError:
        return InMemoryHistory()
    return FileHistory(path)


class _Highlighter(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        text, offset = document.text, 0
        fragments: StyleAndTextTuples = []
        for group, start, end in scan_lexemes(text):
            token = text[start:end]
            fragments += [
                ("", text[offset:start]),
                (f"class:{_get_token_style(group, token)}", token),
            ]
            offset = end
        return list(split_lines([*fragments, ("", text[offset:])])).__getitem__


def _get_token_style(group: str, token: str) -> str:
    # Words such as `name` and `value` are more often columns, unless they are in upper case.
    is_keyword = (
        token.upper() in RESERVED or token.upper() in FUNCTION_ONLY or token in get_keywords()
    )
    return "keyword" if is_keyword else "string" if group in _STRING_GROUPS else group
