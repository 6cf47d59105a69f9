"""A simulated case for the demo and for Slicer's sample data: a head in MR and CT, with noisy landmarks."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from regsure.imaging.points.lists import PointList
from regsure.samples import make_pair

# The landmarks crowd the front of the head, as they do in surgery, so the error grows towards the back.
_LANDMARKS = (
    *("nose", "left eye", "right eye", "forehead", "vertex"),
    *("left frontal horn", "right frontal horn", "left putamen", "right putamen"),
)
_TARGETS = ("lesion", "left thalamus", "right occipital horn", "cerebellum", "occiput")
_LOCALIZATION_ERROR = 0.8


@dataclass(frozen=True)
class LandmarkSample:
    fixed_image: sitk.Image
    moving_image: sitk.Image
    fixed: PointList
    moving: PointList
    targets: PointList  # In the fixed image.
    true_targets: PointList  # Where they lie in the moving image.


def make_sample() -> LandmarkSample:
    pair = make_pair("head", ("T1", "CT"), spacing=2.0, degrees=10, shift_mm=10)
    landmarks, targets = ([pair.landmark_names.index(name) for name in names] for names in (_LANDMARKS, _TARGETS))
    noise = np.random.default_rng(4).normal(0, _LOCALIZATION_ERROR, (len(landmarks), 3))
    return LandmarkSample(
        pair.fixed,
        pair.moving,
        PointList(pair.fixed_landmarks[landmarks], _LANDMARKS),
        PointList(pair.moving_landmarks[landmarks] + noise, _LANDMARKS),
        PointList(pair.fixed_landmarks[targets], _TARGETS),
        PointList(pair.moving_landmarks[targets], _TARGETS),
    )
