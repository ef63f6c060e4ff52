"""Chunks to one stream of lines per worker."""
