"""Definitions that every layer may import."""
