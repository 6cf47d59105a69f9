"""The import paths that the 0.2.0 manual shows stay the homes of their names, and do not forward to other modules.

This is among the scene's tests because the worker's client imports Slicer.
"""

import importlib
import inspect

import pytest

HOMES = {
    "regsure.edges.shipped": ["build"],
    "regsure.imaging.files": ["read_image"],
    "regsure.jobs.batch": ["run_batch"],
    "regsure.jobs.job": ["run_job"],
    "regsure.jobs.register": ["RegisterJob"],
    "regsure.jobs.shipped_selector": ["rebuild"],
    "regsure.landmarks.checking": ["check_transform"],
    "regsure.landmarks.error_map": ["error_map"],
    "regsure.landmarks.next_fiducial": ["suggest_fiducial"],
    "regsure.landmarks.point_files": ["read_points"],
    "regsure.report.pair_record": ["load_registration"],
    "regsure.samples": ["make_pair", "make_sequence"],
    "regsure.scene.worker.client": ["worker"],
    "regsure.selection.database": ["read_runs"],
    "regsure.sequence.result": ["Alignment"],
}
PACKAGES = {"regsure.samples"}  # A package in 0.2.0 already, whose names are defined in its own files.


@pytest.mark.parametrize(("path", "name"), [(path, name) for path, names in HOMES.items() for name in names])
def test_a_name_is_defined_where_the_manual_imports_it(path, name):
    value = getattr(importlib.import_module(path), name)
    definition = value if inspect.isfunction(value) or inspect.isclass(value) else type(value)
    home = inspect.getmodule(definition).__package__ if path in PACKAGES else definition.__module__
    assert home == path
