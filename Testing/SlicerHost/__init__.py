"""A test host that runs the three modules unchanged, on Slicer's real libraries (slicer-core) and PySide6.

The scene, the logics and the views are Slicer's own. The application, CTK and PythonQt are stand-ins, each checked
against the source of Slicer 5.10 and 5.12. They are strict: what Slicer would only log, they raise.
"""
