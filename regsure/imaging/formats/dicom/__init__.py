"""DICOM images, sorted into volumes and time points, and the structures that were drawn on them."""
