"""String, regular-expression and JSON primitives."""
