"""Files, memory maps and temporary directories."""
