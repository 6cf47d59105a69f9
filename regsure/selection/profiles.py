"""What follows from a pair's modalities, as data. Needs only the standard library."""

from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ModalityProfile:
    """How pairs of one kind are searched, refined, checked and ranked."""

    proposing: tuple[tuple[str, int], ...]  # The measures that propose poses, with their sample points.
    verifying: tuple[tuple[str, int], ...]  # Those that choose among the proposals.
    sturdy: tuple[str, ...]  # Those that count in full in a race, whatever the selector expects.
    starts: int
    proposals: int
    search_detail: int  # The search's level is this many times finer than that of the broad shapes.
    search_stiffness: float  # The similarity that an affine pose must gain for each unit of squared strain.
    refinement_stiffness: float  # The same after the search.
    sampled_modality: str | None  # Points lie in this image, down to its voxels. None: the image that shows less.
    point_factor: int  # On the sample points of the refinement.
    check_measure: str  # Checks the result, beside local correlation.
    check_point_factor: int
    checks_finely: bool  # Whether the checks go on from the first level to a finer one.
    checks_mirror: bool
    fewest_voxels: float  # Across the smaller image, to tell a match from chance.
    weak_match: bool  # Whether even the right pose matches weakly. The verdict's calibration allows for that.
    global_metrics: bool  # Whether metrics of the whole histogram can rank results.
    sweeps: bool = False  # Whether the first measure is also correlated at every shift, turn and zoom. For 2D.


TOMOGRAPHIC = ModalityProfile(
    proposing=(("nmi", 700), ("ssc", 700)),
    verifying=(("lncc", 4000), ("nmi", 3000)),
    sturdy=("nmi",),
    starts=96,
    proposals=5,
    search_detail=1,
    search_stiffness=0.01,
    refinement_stiffness=0.0,
    sampled_modality=None,
    point_factor=1,
    check_measure="nmi",
    check_point_factor=1,
    checks_finely=True,
    checks_mirror=True,
    fewest_voxels=24 / 1.8,
    weak_match=False,
    global_metrics=True,
)
# Ultrasound has fine structure in common with other images, and nothing of their broad shading. So it takes many more
# points, and holds an affine pose so loosely that the pose needs restraint to the end. It shows one side of the body,
# and matches too weakly to be compared with its mirror image. Each measure is off in its own way, and the few real
# pairs cannot teach which one to trust, so two always count.
ULTRASOUND_WITH_ANOTHER = ModalityProfile(
    proposing=(("ssc", 4000),),
    verifying=(("ssc", 8000), ("lncc", 20_000)),
    sturdy=("ssc", "ngf"),
    starts=200,
    proposals=12,
    search_detail=2,
    search_stiffness=0.08,
    refinement_stiffness=0.08,
    sampled_modality="US",
    point_factor=6,
    check_measure="ssc",
    check_point_factor=3,
    checks_finely=False,
    checks_mirror=False,
    fewest_voxels=24,
    weak_match=True,
    global_metrics=False,
)
# The broad shading of a photograph is mostly its lighting, which stays with the camera. Its fine detail is the subject.
PICTURES = replace(
    TOMOGRAPHIC,
    proposing=(("detail", 5000), ("nmi", 700), ("ssc", 700)),
    verifying=(("lncc", 10_000), ("detail", 12_000)),
    sturdy=("detail",),
    search_detail=3,
    check_measure="detail",
    sweeps=True,
)


def profile_of(modalities: Sequence[str], dimension: int) -> ModalityProfile:
    if modalities.count("US") == 1:
        return ULTRASOUND_WITH_ANOTHER
    return PICTURES if dimension == 2 and "other" in modalities else TOMOGRAPHIC
