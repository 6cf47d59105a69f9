"""A job's small output files as text, so that a result is saved with the scene. The files carry their own versions."""

import base64
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slicer.i18n import tr as _

from regsure.errors import InputError
from regsure.scene.scratch import scratch_folder


def pack(folder: Path) -> str:
    """`folder` lies inside a scratch folder."""
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    return base64.b64encode(folder.with_suffix(".zip").read_bytes()).decode()


@contextmanager
def unpacked(archive: str) -> Iterator[Path]:
    """The files, in a folder inside a scratch folder."""
    with scratch_folder() as folder:
        try:
            (folder / "stored.zip").write_bytes(base64.b64decode(archive))
            shutil.unpack_archive(folder / "stored.zip", folder / "stored")
        except (ValueError, shutil.ReadError, zipfile.BadZipFile) as error:
            raise InputError(_("The result stored in this scene is damaged. Run the module again.")) from error
        yield folder / "stored"
