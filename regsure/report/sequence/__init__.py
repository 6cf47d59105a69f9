"""The reports of an aligned sequence."""
