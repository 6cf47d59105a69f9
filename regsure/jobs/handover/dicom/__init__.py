"""The DICOM objects that RegSure writes. Each has new UIDs, and the patient and study of the series it joins."""
