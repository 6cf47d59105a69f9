"""Simulated anatomy with known motion, for the demo, the tests, training and Slicer's sample data.

Needs only numpy, scipy and SimpleITK. The same arguments always give the same images.
"""

from regsure.samples.anatomy import Anatomy, Tissue
from regsure.samples.pairs import SamplePair, make_pair
from regsure.samples.pictures import make_picture_pair
from regsure.samples.scanner import MODALITIES, ORGANS, Scan, make_anatomy, make_scan, render
from regsure.samples.sequences import SampleSequence, make_sequence

__all__ = [
    "MODALITIES",
    "ORGANS",
    "Anatomy",
    "SamplePair",
    "SampleSequence",
    "Scan",
    "Tissue",
    "make_anatomy",
    "make_pair",
    "make_picture_pair",
    "make_scan",
    "make_sequence",
    "render",
]
