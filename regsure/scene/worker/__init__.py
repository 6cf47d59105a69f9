"""The process that does the heavy work, with packages that Slicer's own process never sees."""
