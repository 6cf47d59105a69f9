"""Evidence that the fits did not optimise: it decides which motion is kept, and estimates each frame's error."""
