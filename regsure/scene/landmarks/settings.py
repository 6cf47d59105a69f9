"""What LandmarkError keeps in the scene."""

from dataclasses import dataclass, fields
from typing import Any

from regsure.jobs.landmarks import LandmarksJob
from regsure.jobs.settings import settings_of
from regsure.landmarks.common.options import TOLERANCE
from regsure.scene.settings import Reference, Settings, Value
from regsure.scene.task import Node
from regsure.tables import parse_number


@dataclass(frozen=True)
class Request:
    """The nodes and options of one fit. The options are those of `regsure landmarks`."""

    fixed: Node
    moving: Node
    targets: Node = None
    targets_in: str = "fixed"
    model: str = "auto"
    kind: str = "position"
    confidence: float = 0.95
    tolerance: float = TOLERANCE
    method: str = "analytic"
    noise: str = "auto"
    localization_error: tuple[float, ...] | None = None
    pairing: str = "auto"
    unit: str = "mm"
    fixed_volume: Node = None
    moving_volume: Node = None
    allow_unusual: bool = False


# The fields of Request that `regsure landmarks` takes as they are.
JOB_OPTIONS = (
    "targets_in",
    "model",
    "kind",
    "confidence",
    "tolerance",
    "allow_unusual",
    "method",
    "noise",
    "localization_error",
    "pairing",
    "unit",
)


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.title() for word in others)


# The settings that hold a field of Request as it is, by the name of the field.
_PLAIN = {
    field.name: _camel_case(field.name)
    for field in fields(Request)
    if field.name not in ("confidence", "localization_error")
}


class LandmarkSettings(Settings):
    fixed = Reference()
    moving = Reference()
    targets = Reference()
    targetsIn = Value(Request.targets_in)
    model = Value(Request.model)
    kind = Value(Request.kind)
    confidencePercent = Value(100 * Request.confidence)
    tolerance = Value(Request.tolerance)
    allowUnusual = Value(Request.allow_unusual)
    method = Value(Request.method)
    noise = Value(Request.noise)
    localizationError = Value("")  # As typed.
    pairing = Value(Request.pairing)
    unit = Value(Request.unit)
    fixedVolume = Reference()
    movingVolume = Reference()
    checked = Reference()  # Another transform, to check against the landmarks.
    fileCoordinates = Value("auto")  # These two apply to a point file as it is loaded.
    decimalMark = Value("auto")

    def request(self) -> Request:
        return Request(
            **{field: getattr(self, setting) for field, setting in _PLAIN.items()},
            confidence=round(self.confidencePercent / 100, 12),
            localization_error=self._typed_localization_error(),
        )

    def _typed_localization_error(self) -> Any:
        single_number = parse_number(self.localizationError)  # "0,5" is one number.
        return settings_of(LandmarksJob)["localization_error"].convert(single_number or self.localizationError)

    def store(self, request: Request) -> None:
        modifying = self.node.StartModify()
        try:
            for field, setting in _PLAIN.items():
                setattr(self, setting, getattr(request, field))
            self.confidencePercent = round(100 * request.confidence, 10)
            self.localizationError = " ".join(map(str, request.localization_error or ()))
        finally:
            self.node.EndModify(modifying)
