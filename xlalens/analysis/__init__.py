"""Tables to result objects."""
