"""What the three Slicer modules share: nodes to and from the core, the worker process and the panel."""
