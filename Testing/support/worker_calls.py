"""Functions that tests run in the worker."""

import os
import sys
import time

from regsure import InputError


def describe(progress):
    print("{ a library's chatter")
    progress(0.5, "Halfway é")
    time.sleep(0.1)
    return {"pid": os.getpid(), "path": sys.path[:2], "readers": os.environ.get("ITK_AUTOLOAD_PATH")}


def write_again(path, progress):
    """As the worker writes its results: compressed, with packages that Slicer lacks."""
    import SimpleITK as sitk

    from regsure.transforms.files import write_transform

    write_transform(sitk.ReadTransform(path), path)


def demo(output, progress):
    from Testing.support.command import regsure

    assert regsure("demo", "-o", output).exit_code == 0


def spin(progress):
    progress(0.1, "Spinning")
    sum(range(10**12))  # Never lets go of the GIL.


def sleep(progress):
    progress(0.1, "Sleeping")
    time.sleep(600)


def refuse(progress):
    raise InputError("Bad input")


def fail(progress):
    raise KeyError("fault")
