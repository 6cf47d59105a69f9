"""Ranking the transforms that other tools found for a pair."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import regsure
from regsure.errors import InputError
from regsure.jobs.pair import Images, PairJob
from regsure.jobs.settings import argument, convention_option, option
from regsure.progress import Progress, portion
from regsure.report.record import Record

if TYPE_CHECKING:
    from regsure.selection.candidates import Ranking


def distinct_names(paths: tuple[Path, ...]) -> list[str]:
    """The files' names, after the folders that tell them apart. One that all share may name the patient."""
    shared = set.intersection(*(set(path.parent.parts) for path in paths))
    parts = [[*(part for part in path.parent.parts if part not in shared), path.name] for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["/".join(own[-depth:]) for own in parts]
        if len(set(names)) == len(set(paths)):
            return names
    return [f"{number} {name}" for number, name in enumerate(names, 1)]


@dataclass(frozen=True, kw_only=True)
class RankJob(PairJob["Ranking"]):
    """Rank transforms of a pair, from any tool.

    Writes report.json and report.html.
    """

    name: ClassVar[str] = "rank"

    transforms: tuple[Path, ...] = argument("Transform files of any tool, or RegSure's result folders.")
    convention: tuple[str, ...] | None = convention_option()
    names: tuple[str, ...] | None = option(None, "What the report calls the transforms. By default their file names.")

    def check(self) -> None:
        super().check()
        if self.names and len(self.names) != len(self.transforms):
            raise InputError(f"There are {len(self.transforms)} transforms but {len(self.names)} names. Name each.")

    def compute(self, progress: Progress | None = None, images: Images | None = None) -> "Ranking":
        """Rank, and write nothing."""
        from regsure.transforms.files import conventions_for, read_transform

        fixed, moving = images or self.read(progress)
        frames = self.frames((fixed, moving))
        files = zip(self.transforms, conventions_for(self.convention, len(self.transforms)), strict=True)
        transforms = [read_transform(path, *frames, convention=convention) for path, convention in files]
        ranking: Ranking = regsure.rank(
            fixed,
            moving,
            transforms,
            fixed_mask=self.fixed_mask,
            moving_mask=self.moving_mask,
            modalities=self.modalities,
            progress=progress,
        )
        for candidate, name in zip(ranking.candidates, self.names or distinct_names(self.transforms), strict=True):
            candidate.name = name
        return ranking

    def write(
        self, result: "Ranking", folder: Path, progress: Progress | None = None, images: Images | None = None
    ) -> Record:
        """Write report.html, and return the content of report.json."""
        from regsure.imaging.caveats import pair_caveats
        from regsure.report.pair_record import ranking_values
        from regsure.report.pairs.page import write_ranking_page

        record = self.record(**ranking_values(result))
        fixed, moving = images or self.read(progress)
        record["reasons"] += pair_caveats(fixed, moving)
        portion(progress)(0.2, "Writing the report")
        write_ranking_page(folder, record, result, fixed, moving)
        return record
