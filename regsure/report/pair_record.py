"""A Registration or a Ranking as JSON values and transform files, and back. Needs only what Slicer bundles."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from regsure.errors import InputError
from regsure.imaging.files import write_image
from regsure.imaging.resampling import Grid
from regsure.outputs import AnyPath
from regsure.pairs.error_map import ERROR_MAP, ErrorMap
from regsure.pairs.result import Deformation, Origin, Registration
from regsure.report.locations import located_settings
from regsure.report.motion import describe_motion
from regsure.report.record import plain, read_record
from regsure.selection.candidates import Candidate, Ranking
from regsure.transforms.files import TRANSFORM, read_transform, write_transform
from regsure.verdict import Reason, Verdict, reason_values, reasons_from

_MODALITY_NAMES = {"PET": "PET or SPECT", "US": "ultrasound"}
_SOURCE_NOTES = {"given": " (as given)", "header": " (from its header)", "guessed": " (guessed)"}


def _values(result: Any) -> dict[str, Any]:
    """The fields of a result that have no file of their own. A report's settings stand for its origins."""
    apart = ("transform", "candidates", "origins", "local_error")
    names = (field.name for field in fields(result) if field.name not in apart)
    return {name: plain(getattr(result, name)) for name in names}


def _known(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}


def _numbers(values: Mapping[str, float | None]) -> dict[str, float]:
    return {name: float("nan") if value is None else value for name, value in values.items()}


def _candidates(values: Mapping[str, Any], transforms: Sequence[sitk.Transform]) -> list[Candidate]:
    candidates = []
    for entry, transform in zip(values["candidates"], transforms, strict=True):
        restored = {
            "transform": transform,
            "scores": _numbers(entry["scores"]),
            "components": tuple(entry["components"]),
        }
        candidates.append(Candidate(**_known(Candidate, entry) | restored))
    return candidates


def grid_from(values: Mapping[str, Any] | None) -> Grid | None:
    return None if values is None else Grid(**{name: tuple(value) for name, value in values.items()})


def origin_from(record: Mapping[str, Any], folder: AnyPath, side: str) -> Origin:
    """Of the record in `folder`."""
    settings = located_settings(record, folder)
    return Origin(
        settings.get(f"{side}_image", settings.get(side)),  # The sides of a landmark fit are its point files.
        datetime.fromisoformat(record["created"]).timestamp(),
        settings.get(f"{side}_series"),
        settings.get(f"{side}_spacing"),
        record.get("checksums", {}).get(side),
    )


def described_modalities(modalities: Sequence[str], sources: Sequence[str] | None) -> str:
    """Such as "fixed CT (from its header), moving MR (guessed)"."""
    return ", ".join(
        f"{side} {_MODALITY_NAMES.get(modality, modality)}{_SOURCE_NOTES.get(source, '')}"
        for side, modality, source in zip(("fixed", "moving"), modalities, sources or ("", ""), strict=True)
    )


def registration_values(result: Registration) -> dict[str, Any]:
    return _values(result) | {
        **reason_values(result.reasons),
        "motion": plain(describe_motion(result.transform, result.fixed_grid)),
        "candidates": [_values(candidate) for candidate in result.candidates],
    }


def registration_from(
    values: Mapping[str, Any], transform: sitk.Transform, candidate_transforms: Sequence[sitk.Transform]
) -> Registration:
    deformation = values["deformation"]
    if deformation:
        deformation = Deformation(**deformation | {"jacobian_range": tuple(deformation["jacobian_range"])})
    restored = {
        "transform": transform,
        "candidates": _candidates(values, candidate_transforms),
        "verdict": Verdict(values["verdict"]),
        "reasons": reasons_from(values),
        "modalities": tuple(values["modalities"]),
        "modality_sources": tuple(values.get("modality_sources") or ()) or None,
        "features": _numbers(values["features"]),
        "fixed_grid": grid_from(values["fixed_grid"]),
        "moving_grid": grid_from(values.get("moving_grid")),
        "deformation": deformation,
        **{name: tuple(values[name]) if values.get(name) else None for name in ("worst_point", "target_centre")},
    }
    return Registration(**_known(Registration, values) | restored)


def ranking_values(ranking: Ranking) -> dict[str, Any]:
    best = ranking.candidates[ranking.order[0]]
    return _values(ranking) | {
        **reason_values([Reason("ranks_first", f"{best.name} ranks first of {len(ranking.candidates)}.")]),
        "order": ranking.order,
        "candidates": [_values(candidate) for candidate in ranking.candidates],
    }


def ranking_from(values: Mapping[str, Any], candidate_transforms: Sequence[sitk.Transform]) -> Ranking:
    return replace(Ranking(**_known(Ranking, values)), candidates=_candidates(values, candidate_transforms))


def accept(result: Registration, index: int) -> Registration:
    """The registration with the user's choice of candidate. The evidence for the automatic choice does not carry."""
    candidate = result.candidates[index]
    if candidate.name == result.strategy:
        return result
    text = f"The user chose {candidate.name} over {result.strategy}. Its error has not been estimated."
    return replace(
        result,
        transform=candidate.transform,
        strategy=candidate.name,
        verdict=Verdict.CHECK,
        error_mm=None,
        reasons=[Reason("chosen_by_user", text)],
        deformation=None,
        local_error=None,
        worst_point=None,
    )


def _candidate_file(folder: Path, index: int) -> Path:
    return folder / "candidates" / f"{index + 1}.h5"


def write_error_map(result: Registration, folder: Path) -> None:
    if result.local_error:
        write_image(result.local_error.nodes, folder / ERROR_MAP, compress=True)


def write_transforms(result: Registration, folder: Path) -> None:
    write_transform(result.transform, folder / TRANSFORM)
    write_error_map(result, folder)
    for index, candidate in enumerate(result.candidates):
        write_transform(candidate.transform, _candidate_file(folder, index))


def load_registration(folder: AnyPath) -> Registration:
    """The Registration in a folder that `regsure register` wrote."""
    record = read_record(folder)
    try:
        files = [_candidate_file(Path(folder), index) for index in range(len(record["candidates"]))]
        result = registration_from(record, read_transform(Path(folder, TRANSFORM)), list(map(read_transform, files)))
        if Path(folder, ERROR_MAP).exists():
            result.local_error = ErrorMap(sitk.ReadImage(Path(folder, ERROR_MAP)))
        return replace(result, origins=tuple(origin_from(record, folder, side) for side in ("fixed", "moving")))
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{folder} does not hold a registration. Choose a folder that 'register' wrote.") from error
