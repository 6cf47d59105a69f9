"""Choosing a strategy for a pair, ranking the results and judging them."""
