"""Residual motion and speed beside suite2p in 2D and elastix in 3D. The time includes resampling every frame.

    python -m Testing.Benchmarks.sequence_peers DATA_FOLDER [SEED [CASE...]]

Each tool returns a function that takes points of its reference into a frame. Peers: pip install suite2p itk-elastix
"""

import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy.interpolate import RegularGridInterpolator

from regsure import align_sequence
from Testing.Benchmarks import pair_peers
from Testing.Benchmarks.sequence_cases import CASES, mapping_of, residual_motion


def suite2p(frames, spacing, model):
    import suite2p as package
    import torch
    from suite2p.registration import nonrigid, registration_wrapper

    settings = {**package.default_settings()["registration"], "nonrigid": model == "deformable"}
    result = registration_wrapper(frames.astype(np.int16), settings=settings, device=torch.device("cpu"))
    shifts = np.c_[result["xoff"], result["yoff"]]
    if model != "deformable":
        return lambda index, points: points + shifts[index]
    rows, columns, counts, *_ = nonrigid.make_blocks(*frames.shape[1:], settings["block_size"])
    centres = np.unique(np.mean(rows, axis=1)), np.unique(np.mean(columns, axis=1))

    def mapping(index, points):
        blocks = np.stack([result["xoff1"][index], result["yoff1"][index]], axis=-1).reshape(*counts, 2)
        local = RegularGridInterpolator(centres, blocks, bounds_error=False, fill_value=None)
        return points + shifts[index] + local(points[:, ::-1])

    return mapping


def elastix(frames, spacing, model):
    """One elastix run per volume against the first, as Slicer's Sequence Registration does."""
    volumes = [sitk.GetImageFromArray(frame.astype(np.float32)) for frame in frames]
    for volume in volumes:
        volume.SetSpacing(spacing)
    maps = [pair_peers.elastix(volumes[0], volume, model, centre=False) for volume in volumes]
    return lambda index, points: np.array([maps[index](point.tolist()) for point in points])


def regsure(frames, spacing, model):
    result = align_sequence(frames, model=model, spacing=spacing)
    result.apply(frames, canvas="anchor")
    return mapping_of(result)


def main(data, seed=1, *names):
    for name in names or CASES:
        case = CASES[name](Path(data), np.random.default_rng(int(seed)))
        flat = case.frames.ndim == 3
        for tool in regsure, suite2p if flat else elastix:
            tool(case.frames[: 24 if flat else 3], case.spacing, case.model)
            began = time.perf_counter()
            mapping = tool(case.frames, case.spacing, case.model)
            rate = len(case.frames) / (time.perf_counter() - began)
            print(f"{name:11} {tool.__name__:8} error {residual_motion(case, mapping):8.3f} {rate:8.1f} frames/s")
            if tool is regsure:
                flagged = np.isin(np.arange(len(case.poor)), mapping.poor_frames)
                print(f"  flags {flagged[case.poor].sum()} of {case.poor.sum()} poor, {flagged[~case.poor].sum()} good")


if __name__ == "__main__":
    main(*sys.argv[1:])
