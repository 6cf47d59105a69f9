"""The logic and the panel of the RegSelect module."""
