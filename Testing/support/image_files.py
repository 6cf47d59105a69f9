"""Image files as scanners and other tools write them."""

import struct

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import CTImageStorage, EnhancedMRImageStorage, ExplicitVRLittleEndian, generate_uid

PATIENT = "Doe^Confidential"


def noise_image(shape=(12, 40, 48), dtype="uint8", seed=0):
    image = sitk.GetImageFromArray(np.random.default_rng(seed).integers(0, 250, shape).astype(dtype))
    image.SetSpacing((0.5, 0.75, 2.0)[: len(shape)])
    return image


def write_dicom(image, folder, *, number=1, modality="CT", description="", prefix="", **fields):
    """Write a series whose file names and instance numbers say nothing of the slices' order; return them in order."""
    folder.mkdir(parents=True, exist_ok=True)
    axes = np.reshape(image.GetDirection(), (3, 3))
    planes = sitk.GetArrayFromImage(image)
    paths = []
    for index, shuffled in enumerate(np.random.default_rng(number).permutation(len(planes))):
        file = pydicom.Dataset()
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SOPClassUID = CTImageStorage
        file.SOPInstanceUID = generate_uid(entropy_srcs=[prefix, str(number), "/", str(index)])
        file.SeriesInstanceUID = generate_uid(entropy_srcs=[str(number)])
        file.PatientName = file.PatientID = PATIENT
        file.Modality, file.SeriesNumber, file.SeriesDescription = modality, number, description
        file.InstanceNumber = int(shuffled)
        file.ImagePositionPatient = [f"{value:.4f}" for value in image.TransformIndexToPhysicalPoint((0, 0, index))]
        file.ImageOrientationPatient = [f"{value:.8f}" for value in axes[:, :2].T.ravel()]
        file.PixelSpacing = [f"{value:.6f}" for value in image.GetSpacing()[1::-1]]
        file.RescaleSlope, file.RescaleIntercept = 1, -1024
        file.set_pixel_data(np.int16(planes[index]) + 1024, "MONOCHROME2", 16, generate_instance_uid=False)
        for name, value in fields.items():
            setattr(file, name, value(index) if callable(value) else value)
        paths.append(folder / f"{prefix}IM{number}_{shuffled}")
        file.save_as(paths[-1], enforce_file_format=True)
    return paths


def _item(**fields):
    item = pydicom.Dataset()
    item.update(fields)
    return [item]


def write_enhanced_dicom(volumes, path, *, order=None, slope=lambda index: 1):
    """Time points as one enhanced MR file, which holds the frames that `order` picks. By default they are shuffled."""
    file = pydicom.dcmread(first := write_dicom(volumes[0][:, :, :1], path.parent, modality="MR")[0])
    first.unlink()
    file.SOPClassUID = file.file_meta.MediaStorageSOPClassUID = EnhancedMRImageStorage
    file.SharedFunctionalGroupsSequence = _item(
        PlaneOrientationSequence=_item(ImageOrientationPatient=file.ImageOrientationPatient),
        PixelMeasuresSequence=_item(PixelSpacing=file.PixelSpacing, SliceThickness=volumes[0].GetSpacing()[2]),
    )
    del file.ImagePositionPatient, file.ImageOrientationPatient, file.PixelSpacing
    del file.RescaleSlope, file.RescaleIntercept
    frames = [(time, index) for time in range(len(volumes)) for index in range(volumes[0].GetDepth())]
    frames = [frames[pick] for pick in order or np.random.default_rng(0).permutation(len(frames))]
    file.PerFrameFunctionalGroupsSequence = [
        _item(
            FrameContentSequence=_item(TemporalPositionIndex=time + 1),
            PlanePositionSequence=_item(
                ImagePositionPatient=[f"{at:.4f}" for at in volumes[time].TransformIndexToPhysicalPoint((0, 0, index))]
            ),
            PixelValueTransformationSequence=_item(RescaleSlope=slope(index), RescaleIntercept=-10, RescaleType="US"),
        )[0]
        for time, index in frames
    ]
    planes = [(sitk.GetArrayViewFromImage(volumes[time])[index] + 10) / slope(index) for time, index in frames]
    file.set_pixel_data(np.int16(planes), "MONOCHROME2", 16, generate_instance_uid=False)
    file.save_as(path, enforce_file_format=True)
    return path


def patch(path, offset, layout, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, offset, *values)
    path.write_bytes(content)


def assert_same_image(found, expected):
    np.testing.assert_array_equal(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(expected))
    for part in "GetOrigin", "GetSpacing", "GetDirection":
        np.testing.assert_allclose(getattr(found, part)(), getattr(expected, part)(), atol=1e-4)
