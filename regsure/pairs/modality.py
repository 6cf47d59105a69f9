"""How an image was made: as its header states, or else as a learned guess from its appearance."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from regsure.edges.model_file import open_model, write_model
from regsure.imaging.appearance import traits
from regsure.imaging.formats.dicom.source import MODALITY_TAG
from regsure.imaging.volume import Volume
from regsure.outputs import AnyPath
from regsure.selection.networks import FeatureScaling, Network
from regsure.selection.options import MODALITIES

SHIPPED_PATH = Path(__file__).parents[1] / "selection" / "models" / "modality.npz"
_KIND, _VERSION = "modality", 1
_PICTURE_CODES = "CR DX MG RF XA IO PX RTIMAGE RTDOSE OP OPT OCT IVOCT ES GM SM XC DMS"
# A secondary capture ("OT", "SC") may show anything.
_DICOM_NAMES = {"CT": "CT", "MR": "MR", "PT": "PET", "NM": "PET", "US": "US", "IVUS": "US"}
_DICOM_NAMES |= dict.fromkeys(_PICTURE_CODES.split(), "other")


@dataclass(frozen=True)
class ModalityGuesser(FeatureScaling):
    network: Network  # The log odds of each of MODALITIES.

    def guess(self, features: dict[str, float]) -> str:
        return MODALITIES[int(np.argmax(self.network(self.standardised(features))))]

    def save(self, path: AnyPath) -> None:
        arrays = {name: getattr(self, name) for name in ("features", "centre", "scale")}
        layers = {name: layer.astype(np.float32) for name, layer in vars(self.network).items()}
        write_model(path, _KIND, _VERSION, arrays | layers)


@cache
def shipped_guesser() -> ModalityGuesser:
    with open_model(SHIPPED_PATH, _KIND, _VERSION) as arrays:
        network = Network(arrays["hidden"], arrays["output"])
        return ModalityGuesser(tuple(map(str, arrays["features"])), arrays["centre"], arrays["scale"], network)


def stated_modality(image: sitk.Image) -> str | None:
    return _DICOM_NAMES.get(image.GetMetaData(MODALITY_TAG).strip()) if image.HasMetaDataKey(MODALITY_TAG) else None


def detect_modality(image: sitk.Image, volume: Volume) -> str:
    """One of `options.MODALITIES`."""
    return stated_modality(image) or shipped_guesser().guess(traits(volume))


def modality_sources(images: Sequence[sitk.Image], given: Sequence[str | None] | None) -> tuple[str, str]:
    fixed, moving = (
        "given" if name else "header" if stated_modality(image) else "guessed"
        for image, name in zip(images, given or (None, None), strict=True)
    )
    return fixed, moving
