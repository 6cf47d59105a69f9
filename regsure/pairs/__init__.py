"""The pipeline of a pair: prepare, search, race, estimate the error, judge."""
