"""Parses SQL text into syntax trees."""
