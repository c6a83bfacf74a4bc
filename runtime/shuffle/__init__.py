"""Intermediate data between stages."""
