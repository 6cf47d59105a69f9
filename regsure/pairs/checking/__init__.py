"""Measuring and judging a finished transform, whichever tool made it."""
