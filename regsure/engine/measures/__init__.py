"""The similarity measures: one file for each, and the table that names them."""
