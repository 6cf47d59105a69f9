"""Where a transform of a pair is wrong: local evidence, and a learned bound that follows from it."""
