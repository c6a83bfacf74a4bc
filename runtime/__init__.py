"""Stages to rows."""
