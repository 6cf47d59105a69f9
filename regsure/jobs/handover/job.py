"""What the jobs that hand a result on share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from regsure.jobs.handover.options import CONFIRM_HELP, DOUBTS
from regsure.jobs.job import Job
from regsure.jobs.settings import argument, convention_option, option
from regsure.report.record import Record
from regsure.verdict import Reason, Verdict

if TYPE_CHECKING:
    from regsure.jobs.handover.route import Route


@dataclass(frozen=True, kw_only=True)
class HandoverJob(Job):
    result: Path = argument("The folder that 'register' wrote, or a transform file of any tool.")
    inverse: bool = option(False, "Go from the fixed image to the moving one.")
    then: tuple[Path, ...] | None = option(None, "A further result, from the fixed image of the one before.")
    fixed: Path | None = option(None, "The fixed image, if the result does not name it or it has been moved.")
    moving: Path | None = option(None, "The same for the moving image.")
    fixed_series: str | None = option(None, "Which series of a DICOM folder that is given as the fixed image.")
    moving_series: str | None = option(None, "The same for the moving image.")
    convention: tuple[str, ...] | None = convention_option()
    confirm: tuple[str, ...] | None = option(None, CONFIRM_HELP, choices=DOUBTS)

    def route(self) -> "Route":
        from regsure.jobs.handover.route import find_route

        return find_route(
            self.result,
            then=self.then or (),
            inverse=self.inverse,
            fixed=self.fixed,
            moving=self.moving,
            fixed_series=self.fixed_series,
            moving_series=self.moving_series,
            convention=self.convention,
            confirm=self.confirm or (),
        )

    def report(self, route: "Route", outputs: list[str]) -> Record:
        reasons = [Reason("written", f"Wrote {', '.join(outputs)}."), *route.reasons]
        if route.verdict in (Verdict.CHECK, Verdict.FAILED):
            reasons.append(Reason("inherited_verdict", f"The registration's own verdict is '{route.verdict}'."))
        return self.record(verdict=route.verdict_on_outputs, outputs=outputs) | {"reasons": reasons}
