"""Local worker processes.

This module imports nothing: the command starts the fork server before it loads pyarrow.
"""
