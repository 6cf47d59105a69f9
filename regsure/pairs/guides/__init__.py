"""What a user knows of a pair beside its images: a start, landmarks, and the target that matters."""
