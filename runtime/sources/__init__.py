"""Scans that do not depend on a file format."""
