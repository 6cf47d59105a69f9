"""Translation, rigid and affine motion: the search for a pose and its refinement."""
