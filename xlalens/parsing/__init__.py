"""Streams to records, one module per grammar."""
