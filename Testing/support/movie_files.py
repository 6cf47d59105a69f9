"""Small movies as programs save them."""

import numpy as np
import SimpleITK as sitk
import tifffile
from scipy.spatial.transform import Rotation

from regsure.jobs.sequence import SequenceJob
from Testing.support.movies import film, jitter, tissue

SHIFTS, SHIFTS_3D = jitter(6), jitter(6, 2, 3)
FRAMES = film(SHIFTS).astype(np.uint16)
VOLUMES = film(SHIFTS_3D, (10, 24, 28), tissue((40, 48, 48))).astype(np.uint16)
COLOUR = np.clip(FRAMES[..., None] * (1, 0.8, 0.5), 0, 255).astype(np.uint8)
# (t, c, z, y, x). Only the second channel shows the tissue, and the other is brighter.
HYPERSTACK = np.stack([np.random.default_rng(0).integers(0, 4000, VOLUMES.shape, np.uint16), VOLUMES], axis=1)
OBLIQUE = Rotation.from_rotvec([0.5, 0.1, 0.2]).as_matrix()


def run(source, **options):
    """The alignment of a file, and the aligned file."""
    job, folder = SequenceJob(input=source, **options), source.parent / "out"
    folder.mkdir(exist_ok=True)
    aligned = job.compute()
    return aligned, job.write_frames(aligned, folder)


def arranged(array, axes):
    return np.transpose(array, ["TCZYX".index(axis) for axis in axes])


def placed(volume):
    image = sitk.GetImageFromArray(volume)
    image.SetSpacing((0.5, 0.6, 2))
    image.SetOrigin((10, -20, 30))
    image.SetDirection(OBLIQUE.ravel())
    return image


def write_slicer_nrrd(path, frames, list_first):
    """As Slicer writes it: up to 5.8 with the list axis first, and last since."""
    vectors = " ".join("({},{},{})".format(*column) for column in (OBLIQUE * (0.5, 0.6, 2)).T)
    colour, axis = frames.ndim == 5, 0 if list_first else 3
    sizes, kinds = " ".join(map(str, frames.shape[3:0:-1])), "domain domain domain"

    def field(space, time, pixel):
        return " ".join([pixel] * colour + ([time, space] if list_first else [space, time]))

    blank = '"" "" ""'
    lines = [
        f"NRRD0005\ntype: {frames.dtype.name}\ndimension: {frames.ndim}\nspace: left-posterior-superior",
        f"sizes: {field(sizes, str(len(frames)), '3')}\nspace directions: {field(vectors, 'none', 'none')}",
        "kinds: " + field(kinds, "list", "RGB-color"),
        "labels: " + field(blank, '"time"', '""') + "\nunits: " + field(blank, '"ms"', '""'),
        "endian: little\nencoding: raw\nspace origin: (10,-20,30)\nstudy:=pilot",
        f"axis {axis} index type:=numeric\naxis {axis} index values:="
        + " ".join(str(7 * i) for i in range(len(frames))),
        f"axis {axis} item 0003 note:=fourth\n\n",
    ]
    path.write_bytes("\n".join(lines).encode() + (np.moveaxis(frames, 0, -1) if list_first else frames).tobytes())


def _page_by_page(path, **options):
    with tifffile.TiffWriter(path) as writer:
        for frame in FRAMES:
            writer.write(frame, **options)


PLAIN = {
    "shaped": (FRAMES, lambda path: tifffile.imwrite(path, FRAMES)),
    "no metadata": (FRAMES, lambda path: tifffile.imwrite(path, FRAMES, metadata=None, byteorder=">")),
    "bigtiff tiles": (
        FRAMES,
        lambda path: tifffile.imwrite(path, FRAMES, bigtiff=True, tile=(16, 16), compression="lzw"),
    ),
    "page by page": (FRAMES, _page_by_page),
    "pages with text": (FRAMES, lambda path: _page_by_page(path, description="frameNumbers = 1", metadata=None)),
    "imagej slices": (FRAMES, lambda path: tifffile.imwrite(path, FRAMES, imagej=True, metadata={"axes": "ZYX"})),
    "imagej one page": (FRAMES, lambda path: tifffile.imwrite(path, FRAMES, imagej=True, truncate=True)),
    "rgb": (COLOUR, lambda path: tifffile.imwrite(path, COLOUR, photometric="rgb")),
    "imagej rgb": (COLOUR, lambda path: tifffile.imwrite(path, COLOUR, imagej=True, metadata={"axes": "TYXS"})),
    "ome rgb": (COLOUR, lambda path: tifffile.imwrite(path, COLOUR, ome=True, metadata={"axes": "TYXS"})),
    "three frames as rgb": (
        FRAMES[:3],
        lambda path: tifffile.imwrite(path, FRAMES[:3], photometric="rgb", planarconfig="separate"),
    ),
}


def write_ome_in_files(folder, positions):
    """As Micro-Manager does: each position is a list of runs of frames, each run a file, and all carry the XML."""
    images, files = "", []
    for number, runs in enumerate(positions):
        height, width = runs[0].shape[1:]
        images += (
            f'<Image ID="Image:{number}"><Pixels ID="Pixels:{number}" DimensionOrder="XYCZT" Type="uint16" '
            f'SizeX="{width}" SizeY="{height}" SizeC="1" SizeZ="1" SizeT="{sum(map(len, runs))}">'
        )
        for place, frames in enumerate(runs):
            name = f'<UUID FileName="part {len(files)}.ome.tif">urn:uuid:{len(files)}</UUID>'
            images += f'<TiffData FirstT="{place * len(frames)}" IFD="0" PlaneCount="{len(frames)}">{name}</TiffData>'
            files.append(frames)
        images += "</Pixels></Image>"
    for number, frames in enumerate(files):
        root = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{number}">'
        options = {"description": f'<?xml version="1.0"?>{root}{images}</OME>', "photometric": "minisblack"}
        tifffile.imwrite(folder / f"part {number}.ome.tif", frames, metadata=None, **options)
