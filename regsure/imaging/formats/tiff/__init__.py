"""TIFF, OME-TIFF, ImageJ hyperstacks and ScanImage files, through tifffile. Frames stream from the disk and to it."""
