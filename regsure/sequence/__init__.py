"""Alignment of long sequences along a minimum spanning tree."""
