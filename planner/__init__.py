"""Binds, optimises and lowers a syntax tree to stages."""
