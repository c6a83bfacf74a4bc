"""Resolution and evaluation of expressions."""
