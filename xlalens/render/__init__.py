"""Results to text. Layout only: nothing is computed here."""
