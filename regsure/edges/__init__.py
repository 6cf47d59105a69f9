"""Structured decision forests and the probabilistic edge maps they draw."""
