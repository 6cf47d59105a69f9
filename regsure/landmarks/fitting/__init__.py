"""The models of a landmark fit, the choice among them, and their uncertainty."""
