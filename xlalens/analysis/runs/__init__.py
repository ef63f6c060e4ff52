"""Many runs at once: a summary of each, and what they have in common."""
