"""The logic and the panel of the MSTSequence module."""
