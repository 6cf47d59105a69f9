"""One description of each job, run by the command line, the batch runner and Slicer's worker."""
