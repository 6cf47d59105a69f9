"""RT structure sets, segmentations and dose, on the series of `write_dicom`."""

import highdicom
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.sr.codedict import codes

from Testing.support.image_files import PATIENT

FRAME = "1.2.3.77"
STUDY = {"FrameOfReferenceUID": FRAME, "StudyInstanceUID": "1.2.3.88", "SliceThickness": 2, "StudyID": "1"}
STUDY |= dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyDate", "StudyTime"), "")


def dataset(**fields):
    item = pydicom.Dataset()
    item.update(fields)
    return item


def save(path, sop_class, pixels=None, **fields):
    file = dataset(SOPClassUID=sop_class, SOPInstanceUID=pydicom.uid.generate_uid(), PatientName=PATIENT)
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    if pixels is not None:
        file.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    file.update(fields)
    path.parent.mkdir(exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def box(image, x, y, slices):
    """A contour on each slice, around the voxels from x[0] and y[0] up to, but without, x[1] and y[1]."""
    corners = np.array([(x[0], y[0]), (x[1], y[0]), (x[1], y[1]), (x[0], y[1])]) - 0.5
    return [[image.TransformContinuousIndexToPhysicalPoint((*xy, float(z))) for xy in corners] for z in slices]


def write_structure_set(path, structures, frame=FRAME):
    """`structures` gives the contours of each name. They are numbered from 1, and coloured (number, 100, 200)."""
    regions, drawings = [], []
    for number, (name, contours) in enumerate(structures.items(), 1):
        regions.append(dataset(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame))
        items = [
            dataset(
                ContourGeometricType="CLOSED_PLANAR" if len(points) > 1 else "POINT",
                ContourData=[f"{value:.3f}" for value in np.ravel(points)],
            )
            for points in contours
        ]
        drawings.append(dataset(ReferencedROINumber=number, ROIDisplayColor=[number, 100, 200], ContourSequence=items))
    fields = {"StructureSetROISequence": regions, "ROIContourSequence": drawings[::-1]}
    return save(path, pydicom.uid.RTStructureSetStorage, Modality="RTSTRUCT", **fields)


def write_segmentation(path, slice_files, masks, kind="BINARY"):
    """`masks` gives a (z, y, x) array for each name. The first is red."""
    descriptions = [
        highdicom.seg.SegmentDescription(
            number,
            name,
            codes.SCT.Tissue,
            codes.SCT.Tissue,
            "MANUAL",
            display_color=highdicom.color.CIELabColor.from_rgb(255, 0, 0) if number == 1 else None,
        )
        for number, name in enumerate(masks, 1)
    ]
    sources = [pydicom.dcmread(file) for file in slice_files]
    voxels = np.stack(list(masks.values()), -1).astype(np.uint8)
    new = highdicom.UID
    highdicom.seg.Segmentation(sources, voxels, kind, descriptions, new(), 9, new(), 1, *"mm11").save_as(path)
    return path


def write_dose(path, gray):
    axes = np.reshape(gray.GetDirection(), (3, 3))
    return save(
        path,
        pydicom.uid.RTDoseStorage,
        np.uint16(np.round(sitk.GetArrayFromImage(gray) * 4)),
        Modality="RTDOSE",
        SeriesInstanceUID="1.2.3.99",
        SeriesNumber=40,
        DoseGridScaling=0.25,
        PixelSpacing=list(gray.GetSpacing()[1::-1]),
        ImagePositionPatient=list(gray.GetOrigin()),
        ImageOrientationPatient=[f"{value:.8f}" for value in axes[:, :2].T.ravel()],
        GridFrameOffsetVector=[index * gray.GetSpacing()[2] for index in range(gray.GetDepth())],
    )
