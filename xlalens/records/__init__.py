"""Frozen, typed records: what the later stages pass to each other."""
