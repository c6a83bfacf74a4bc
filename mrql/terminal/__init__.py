"""The terminal interface: the REPL, tables, progress and errors."""
