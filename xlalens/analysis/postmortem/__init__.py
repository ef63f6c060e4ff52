"""Which worker broke the run, and why."""
