"""ScanImage saves the channels of a plane in turn, and the planes of a volume, with any frames of the flyback."""

import math
import re
from typing import Any

import numpy as np
import tifffile


def _settings(page: Any) -> dict[str, Any]:
    """Since 2016 they are in the Software tag, and before in the description."""
    lines = re.findall(r"^(?:scanimage\.)?SI\d?\.(\S+) = (.*)$", f"{page.software}\n{page.description}", re.MULTILINE)
    wanted = ("hChannels.channel", "hFastZ.", "hStackManager.", "hScan2D.log", "channelsSave", "fastZ", "stack")
    return {name: tifffile.matlabstr2py(value) for name, value in lines if name.startswith(wanted)}


def _first(settings: dict[str, Any], *names: str, default: float = 1) -> Any:
    """The first of these that is a finite number."""
    values = (settings.get(name) for name in names)
    return next((value for value in values if isinstance(value, int | float) and math.isfinite(value)), default)


def slice_step(page: Any) -> float:
    """In micrometres, or 0."""
    names = "hStackManager.actualStackZStepSize", "hStackManager.stackZStepSize", "stackZStepSize"
    return abs(float(_first(_settings(page), *names, default=0)))


def page_numbers(page: Any, count: int) -> np.ndarray | None:
    """The (t, z, c) numbers of the pages that make whole volumes, or None if the header does not say."""
    settings = _settings(page)
    saved = settings.get("hChannels.channelSave", settings.get("channelsSave"))
    if saved is None:
        return None
    channels = max(np.size(saved), 1)
    planes = int(_first(settings, "hStackManager.actualNumSlices", "hStackManager.numSlices", "stackNumSlices"))
    if planes < 2 or not _first(settings, "hStackManager.enable"):
        return np.arange(count // channels * channels).reshape(-1, 1, channels)
    averaged = int(_first(settings, "hScan2D.logAverageFactor"))
    repeats = max(int(_first(settings, "hStackManager.framesPerSlice")) // averaged, 1)
    frames = planes * repeats
    if _first(settings, "hFastZ.enable", "fastZEnable", default=0):
        if _first(settings, "hFastZ.discardFlybackFrames", "fastZDiscardFlybackFrames", default=0):
            frames += int(_first(settings, "hFastZ.numDiscardFlybackFrames", "fastZNumDiscardFrames"))
        if averaged == 1:
            frames = int(_first(settings, "hStackManager.numFramesPerVolumeWithFlyback", default=frames))
    # A later file of a recording may start in the middle of a volume.
    counted = re.search(r"frameNumberAcquisition = +(\d+)", page.description)
    counted = counted or re.search(r"frameNumbers = +(\d+)", page.description)
    skipped = -((int(counted[1]) - 1) // averaged) % frames if counted else 0
    volumes = (count // channels - skipped) // frames
    if volumes < 1:
        raise ValueError(f"it holds less than one volume of {planes} planes")
    numbers = np.arange(skipped * channels, (skipped + volumes * frames) * channels).reshape(volumes, frames, channels)
    by_plane = numbers[:, : planes * repeats].reshape(volumes, planes, repeats, channels)
    return by_plane.swapaxes(1, 2).reshape(-1, planes, channels)
