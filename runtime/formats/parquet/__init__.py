"""Parquet: `metadata` reads footers, `pages` decodes columns, and `reader` builds batches."""
