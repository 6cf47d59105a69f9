"""The reports of a landmark registration."""
