"""What stays on the sensor while the tissue moves, and checks of the aligned frames."""
