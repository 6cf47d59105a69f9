"""Translations from the frames' Fourier spectra."""
