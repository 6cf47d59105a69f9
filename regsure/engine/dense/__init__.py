"""Dense, diffeomorphic motion: a displacement field that grows by composing small smooth steps."""
