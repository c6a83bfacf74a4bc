"""CSV and TSV: `layout` detects the dialect, `format` infers types, and `reader` parses rows."""
