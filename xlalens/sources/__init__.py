"""Paths to chunks of UTF-8 bytes."""
