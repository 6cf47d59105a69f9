"""Translations of frames onto the averages of their groups, first from the spectra and then to a sub-voxel."""
