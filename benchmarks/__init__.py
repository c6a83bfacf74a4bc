"""Times mrql against DuckDB, Polars and DataFusion. Run `python -m benchmarks --help`."""
