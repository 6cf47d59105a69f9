"""The peers, with their stock settings. Each returns a function from a fixed point to its moving point.

pip install itk-elastix antspyx
"""

from pathlib import Path

import numpy as np
import SimpleITK as sitk


def elastix(fixed, moving, model, centre):
    import itk

    images = []
    for image in fixed, moving:
        images.append(itk.GetImageFromArray(sitk.GetArrayFromImage(image)))
        images[-1].SetOrigin(image.GetOrigin())
        images[-1].SetSpacing(image.GetSpacing())
        images[-1].SetDirection(itk.matrix_from_array(np.reshape(image.GetDirection(), (3, 3))))
    parameters = itk.ParameterObject.New()
    for stage in ["rigid", "bspline"] if model == "deformable" else [model]:
        settings = parameters.GetDefaultParameterMap(stage)
        settings["AutomaticTransformInitialization"] = [str(centre).lower()]
        settings["WriteResultImage"] = ["false"]
        settings["RequiredRatioOfValidSamples"] = ["0.05"]
        parameters.AddParameterMap(settings)
    method = itk.ElastixRegistrationMethod.New(*images, parameter_object=parameters)
    method.SetLogToConsole(False)
    method.Update()
    return lambda point: tuple(method.GetCombinationTransform().TransformPoint(point))


def ants(fixed, moving, model, centre):
    import ants as antspy

    images = [
        antspy.from_numpy(
            sitk.GetArrayFromImage(image).T.copy(),
            image.GetOrigin(),
            image.GetSpacing(),
            np.reshape(image.GetDirection(), (3, 3)),
        )
        for image in (fixed, moving)
    ]
    kind = "SyN" if model == "deformable" else model.title()
    result = antspy.registration(*images, kind, initial_transform=None if centre else "Identity")
    stages = [
        sitk.ReadTransform(path)
        if path.endswith(".mat")
        else sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))
        for path in result["fwdtransforms"][::-1]
    ]
    for path in {*result["fwdtransforms"], *result["invtransforms"]}:
        Path(path).unlink()
    return sitk.CompositeTransform(stages).TransformPoint
