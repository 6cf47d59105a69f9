"""B-mode ultrasound, formed along the beams of a sector probe and then scan-converted."""

import numpy as np
from scipy import ndimage

HALF_ANGLE = np.radians(38)
_DEAD_ZONE_MM = 6.0  # Next to the probe, where nothing is shown.
# Echo amplitudes, where a full reflection is 1.
_REFLECTION_GAIN = 3.0  # For each unit of impedance that changes from one sample to the next.
_RECEIVER_NOISE = 0.012
_CLUTTER, _CLUTTER_DEPTH_MM = 0.06, 18
_COMPRESSION_KNEE, _WHITE = 0.07, 1.1  # Grey is logarithmic above the first, and saturates at the second.
_SPECKLE_GRAIN_MM = 1.4  # Coarser samples average several grains, which lowers their contrast.


def sweep(
    scatter: np.ndarray,
    impedance: np.ndarray,
    absorption: np.ndarray,
    spacing: np.ndarray,
    random: np.random.Generator,
    speckle: float = 1.0,
) -> np.ndarray:
    """Grey values from 1 to 255 inside the fan and 0 around it.

    The three tissue maps are `([z,] y, x)` and so is `spacing`. The probe is in the middle of the face y = 0.
    Absorption is in nepers a millimetre, beyond what the gain makes up for.
    """
    shape = np.array(scatter.shape)
    beam_axis = scatter.ndim - 2
    probe = (shape - 1) / 2
    probe[beam_axis] = 0
    depth = float((shape[beam_axis] - 1) * spacing[beam_axis])
    step = float(spacing.min()) * (0.9 if scatter.ndim == 3 else 0.6)
    beams = int(1.3 * depth * HALF_ANGLE / step) + 2

    # Sample the tissue along the beams. A beam's direction is 1 along y, and the tangent of its angles across.
    fan = [np.tan(np.linspace(-HALF_ANGLE, HALF_ANGLE, beams, dtype=np.float32))] * scatter.ndim
    fan[beam_axis] = np.arange(0, depth + step, step, dtype=np.float32)
    rays = list(np.ix_(*fan))
    radius = rays[beam_axis]
    rays[beam_axis] = np.ones(1, np.float32)
    reach = radius / np.sqrt(sum(ray**2 for ray in rays))
    positions = np.array([reach * ray / s + p for ray, s, p in zip(rays, spacing, probe, strict=True)], np.float32)
    scatter, impedance, absorption = (
        ndimage.map_coordinates(tissue, positions, order=1, mode="nearest")
        for tissue in (scatter, impedance, absorption)
    )

    # Only a change along the beam reflects, so walls that run with it drop out.
    echo = scatter + np.minimum(np.abs(np.gradient(impedance, axis=beam_axis)) * _REFLECTION_GAIN, 1.0)
    echo *= np.exp(-step * np.cumsum(absorption, axis=beam_axis))
    echo += _RECEIVER_NOISE + _CLUTTER * np.exp(-radius / _CLUTTER_DEPTH_MM)
    speckle_contrast = min(1.0, _SPECKLE_GRAIN_MM / step) * speckle
    echo *= np.maximum(1 + speckle_contrast * (_speckle(echo.shape, step, random) - 1), 0)
    grey = 1 + 254 * np.clip(np.log1p(echo / _COMPRESSION_KNEE) / np.log1p(_WHITE / _COMPRESSION_KNEE), 0, 1)

    # Scan conversion: find each voxel's angles and distance in the fan.
    offsets = np.ix_(
        *(((np.arange(n) - p) * s).astype(np.float32) for n, p, s in zip(shape, probe, spacing, strict=True))
    )
    distance = np.sqrt(sum(offset**2 for offset in offsets))
    indices = [(np.arctan2(offset, offsets[beam_axis]) / HALF_ANGLE + 1) * (beams - 1) / 2 for offset in offsets]
    indices[beam_axis] = distance / step
    image = ndimage.map_coordinates(grey, np.array(np.broadcast_arrays(*indices), np.float32), order=1)
    image[(distance < _DEAD_ZONE_MM) | (distance > depth)] = 0
    return image


def _speckle(shape: tuple[int, ...], step: float, random: np.random.Generator) -> np.ndarray:
    """The envelope of many random scatterers, with mean 1: grains that are short along the beam and wide across."""
    sigma = [max(0.6, 0.9 / step)] * len(shape)
    sigma[-2] = max(0.3, 0.35 / step)
    real = ndimage.gaussian_filter(random.standard_normal(shape, dtype=np.float32), sigma)
    imaginary = ndimage.gaussian_filter(random.standard_normal(shape, dtype=np.float32), sigma)
    envelope = np.hypot(real, imaginary)
    return envelope / envelope.mean()
