"""The definition and execution of one task."""
