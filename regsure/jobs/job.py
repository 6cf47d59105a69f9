"""What every job is. Needs only the standard library; a job imports its heavy packages inside `run`."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

from regsure.errors import InputError, reporting_lack_of_memory, require_choice
from regsure.imaging.paths import split_names
from regsure.interrupts import stop_if_interrupted
from regsure.jobs.settings import settings_of
from regsure.outputs import RECORD, AnyPath, listed_files, staged_folder
from regsure.progress import Progress, portion
from regsure.report.locations import fit_to_pass_on
from regsure.report.record import SUMMARY, Record, new_record, plain, with_reason_codes, write_record
from regsure.verdict import reasons_from

# The job "train-edges" is the class TrainEdgesJob in regsure/jobs/train_edges.py.
JOB_NAMES = (
    "register",
    "check",
    "rank",
    "accept",
    "apply",
    "export",
    "sequence",
    "landmarks",
    "edge-map",
    "train-selector",
    "train-edges",
)
# A guess for a job that does not read its inputs' headers: they unpack and become floats, but large ones are streamed.
_MEMORY_PER_STORED_BYTE = 8
_MOST_GUESSED_BYTES = 2**31


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """A frozen dataclass whose fields give its command, its manifest columns and its worker request.

    The docstring of a subclass is the command's help. Fields annotated `Path` are its inputs.
    """

    name: ClassVar[str]
    result_of: ClassVar[str | None] = None  # Another job whose result this one writes.

    def __post_init__(self) -> None:
        for setting in settings_of(type(self)).values():
            object.__setattr__(self, setting.name, setting.convert(getattr(self, setting.name)))

    @abstractmethod
    def run(self, folder: Path, progress: Progress) -> Record:
        """Write the results and report.html into the empty `folder`, and return `self.record(...)`."""

    @classmethod
    def sample(cls, folder: Path) -> Self:
        """Write generated inputs into `folder` and return the job on them, for the demo."""
        raise InputError(f"The job {cls.name} has no sample data.")

    def inputs(self) -> list[Path]:
        """The files and folders that the job reads."""
        paths = []
        for setting in settings_of(type(self)).values():
            value = getattr(self, setting.name)
            items = value if isinstance(value, tuple) else (value,)
            for item in items:
                stands_for_choice = setting.or_file and item and item not in setting.choices
                if isinstance(item, Path) or stands_for_choice:
                    paths.append(split_names(item)[0])
        return paths

    def check(self) -> None:
        """Refuse what can be seen to be wrong without reading the inputs."""
        for path in self.inputs():
            try:
                path.stat()
            except PermissionError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}. Check its folder's permissions.") from error
            except (OSError, ValueError) as error:
                raise InputError(f"There is no file or folder {path}. Check the path.") from error

    def memory_bytes(self) -> int:
        """About how much memory the job takes beyond its process, so that a batch starts no more than fit."""
        stored = sum(path.stat().st_size for path in self.inputs() if path.is_file())
        return min(_MEMORY_PER_STORED_BYTE * stored, _MOST_GUESSED_BYTES)

    def request(self) -> dict[str, Any]:
        """The job as JSON values, which `job_from_request` turns back into it."""
        return {"job": self.name} | {name: plain(getattr(self, name)) for name in settings_of(type(self))}

    def public_settings(self) -> dict[str, Any]:
        """The settings that a report may show."""
        settings = settings_of(type(self)).values()
        return {setting.name: plain(getattr(self, setting.name)) for setting in settings if not setting.database}

    def record(self, **results: Any) -> Record:
        """The content of report.json. A batch shows `verdict`, `reasons`, `error_mm` and `strategy` if given."""
        if "reason_codes" in results:  # In their stored form. `run_job` lists the codes, once all reasons are known.
            results["reasons"] = reasons_from(results)
        return new_record(self.name, self.public_settings(), results)


def job_class(name: str) -> type[Job]:
    require_choice("job", name, JOB_NAMES)
    module = import_module(f"regsure.jobs.{name.replace('-', '_')}")
    found: type[Job] = getattr(module, name.title().replace("-", "") + "Job")
    return found


def job_from_request(request: Mapping[str, Any], folder: Path = Path()) -> Job:
    """The job that `request` describes with text or JSON values. Paths are relative to `folder`."""
    values = dict(request)
    kind = job_class(values.pop("job"))
    settings = settings_of(kind)
    if unknown := sorted(values.keys() - settings.keys()):
        raise InputError(f"The job {kind.name} has no option '{unknown[0]}'. It takes: {', '.join(settings)}.")
    return kind(**{name: setting.convert(values.get(name), folder) for name, setting in settings.items()})


def _earlier_job(output: Path) -> object:
    """The job whose result a folder holds, whichever release wrote it."""
    if SUMMARY in listed_files(output):
        return "batch"
    try:
        record = json.loads((output / RECORD).read_text(encoding="utf-8"))
        return record["job"] if "schema_version" in record else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def require_own_folder(output: AnyPath, name: str) -> None:
    """Refuse a folder that holds another kind of result. A job replaces only its own."""
    earlier = _earlier_job(Path(output))
    if earlier not in (None, name):
        raise InputError(f"{output} holds the result of '{earlier}', which would be lost. Choose another folder.")


def run_job(job: Job, output: AnyPath, progress: Progress | None = None, notes: Callable[[], Record] = dict) -> Record:
    """Run a job into the folder `output`, which appears whole or not at all. `notes()` join its report.json."""
    job.check()
    require_own_folder(output, job.result_of or job.name)
    with reporting_lack_of_memory(), staged_folder(output, inputs=job.inputs()) as folder:
        record = with_reason_codes(job.run(folder, portion(progress))) | notes()
        write_record(folder, record)
        stop_if_interrupted()
    return fit_to_pass_on(record)
