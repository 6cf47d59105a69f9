"""The Fourier spectra of the frames, and their correlation."""
