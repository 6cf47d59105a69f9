"""The page of a registration or a ranking."""
