"""Handing a result on: applying it to other files, and exporting it for other programs."""
