"""The records of all chunks, merged into one log with its tables."""
