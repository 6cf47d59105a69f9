import pytest
import SimpleITK as sitk

from regsure.samples import make_scan


@pytest.fixture(scope="session")
def hearts(tmp_path_factory):
    """A folder of six simulated 2D cardiac MR images with their label maps, listed in table.csv."""
    folder = tmp_path_factory.mktemp("hearts é")
    for seed in range(6):
        scan = make_scan("heart", "T2", dimension=2, spacing=2.5, seed=seed)
        sitk.WriteImage(scan.image, folder / f"image{seed}.nrrd")
        sitk.WriteImage(scan.labels, folder / f"labels{seed}.nrrd")
    rows = "".join(f"image{seed}.nrrd,labels{seed}.nrrd,s{seed}\n" for seed in range(6))
    (folder / "table.csv").write_text("image,labels,subject\n" + rows)
    return folder
