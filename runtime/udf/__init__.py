"""Python user-defined functions (UDFs): SQL typing, serialization and invocation."""
