"""Times of a landmark fit, a live update in the scene and an error map: python -m Testing.Benchmarks.landmark_speed"""

import time

import numpy as np

from regsure import fit_landmarks
from regsure.imaging.resampling import Grid
from regsure.landmarks.error_map import error_map
from Testing.support.landmarks import make_case
from Testing.support.slicer_user import start


def show(name, action, repeats):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - began))
    print(f"{name}: median {np.median(times):.1f} ms, worst {max(times):.1f} ms", flush=True)


def live_updates(model, aligned):
    from regsure.scene.landmarks.logic import LandmarkErrorLogic
    from Testing.support.scene import add_points

    case, logic, random = make_case(pairs=50, targets=50), LandmarkErrorLogic(), np.random.default_rng(0)
    fixed, *others = map(add_points, (case.fixed, case.moving, case.targets))
    logic.fit(fixed, *others, model)
    logic.align(aligned)
    home = np.array(fixed.GetNthControlPointPosition(0))

    def drag():  # Far enough that the pair is an outlier, which is the slowest case.
        fixed.SetNthControlPointPosition(0, home + random.normal(0, 5, 3))

    show(f"live update, 50 pairs and 50 targets, {model}{', aligned' * aligned}", drag, 50)


def main():
    host = start()
    for name in ("Red", "Yellow", "Green"):
        host.slice_view(name)
    host.three_d_view()
    for model, aligned in (("auto", False), ("auto", True), ("thin-plate", False)):
        live_updates(model, aligned)
    host.reset()
    for pairs in (10, 100, 1000, 10_000, 100_000):
        case = make_case(pairs=pairs, targets=pairs)

        def whole_fit(case=case):
            fit = fit_landmarks(case.fixed, case.moving)
            return fit.warnings, fit.ellipsoids(case.targets)

        show(f"fit, diagnosis and ellipsoids, {pairs} pairs and targets", whole_fit, 3)
    case = make_case(pairs=50, bend=3)
    grid = Grid((256,) * 3, tuple(case.fixed.mean(axis=0) - 128), (1.0,) * 3, tuple(np.eye(3).ravel()))
    for model in ("auto", "thin-plate"):
        fit = fit_landmarks(case.fixed, case.moving, model)
        show(f"256³ error map, 50 bent pairs, {model}", lambda fit=fit: error_map(fit, grid), 3)


if __name__ == "__main__":
    main()
