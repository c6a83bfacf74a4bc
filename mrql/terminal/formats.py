"""The names of the output formats."""

FORMATS = ("table", "csv", "tsv", "json", "jsonl", "markdown")
