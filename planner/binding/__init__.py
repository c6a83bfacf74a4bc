"""Syntax tree to logical plan: names resolved, types checked."""
