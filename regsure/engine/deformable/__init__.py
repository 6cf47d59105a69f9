"""Deformable motion: its models, its penalties and how it is fitted."""
