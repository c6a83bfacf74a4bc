"""Encoding, hashing and sorting of keys."""
