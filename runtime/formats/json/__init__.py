"""JSON and JSON Lines: `records` finds the values; `schema_inference` converts them to columns."""
