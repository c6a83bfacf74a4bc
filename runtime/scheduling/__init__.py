"""Scheduling policy: which task runs when, and on which worker."""
