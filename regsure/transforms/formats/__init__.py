"""Transform files of ITK and of other tools."""
