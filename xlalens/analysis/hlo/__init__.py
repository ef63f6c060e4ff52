"""What is in an HLO module, and how two differ."""
