"""What a batch stands on: its manifest, the fingerprints of finished rows, and pools of workers."""
