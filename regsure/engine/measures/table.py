"""The table of similarity measures. Needs only the standard library: a measure's own file loads when it is used."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from regsure.engine.measures.sampling import Sampling
    from regsure.engine.measures.scoring import SampledMeasure
    from regsure.imaging.pyramid import Pyramid
    from regsure.imaging.volume import Volume

_PACKAGE = "regsure.engine.measures"


@dataclass(frozen=True)
class Measure:
    """All that the rest of RegSure knows of a measure."""

    title: str
    sampler: str  # The function from a Sampling to a SampledMeasure, as "file:name" in this folder.
    by_patches: bool = False  # A patch takes many points to say one thing, so such a measure gets more of them.
    channels: int = 1  # The numbers that it holds for each voxel. Memory keeps many channels to coarser levels.
    sharpness: float = 1.0  # How steeply its cost rises with misalignment, beside local correlation's.
    at_every_voxel: bool = False  # Whether the dense model has its own kernel for it, in place of sample points.
    on_edge_maps: bool = False  # Whether it is given the images' learned edge maps in place of the images.
    correlated_image: str | None = None  # The image that it correlates, as "file:name". Block matching needs one.
    ranking_blur: int | None = None  # If it is a metric of the ranking too: the factor on the ranking's spacing.

    def sample(self, sampling: "Sampling") -> "SampledMeasure":
        sampled: SampledMeasure = resolve_name(f"{_PACKAGE}.{self.sampler}")(sampling)
        return sampled

    def image(self, pyramid: "Pyramid", spacing: float) -> "Volume":
        """`correlated_image` at a pyramid level."""
        volume: Volume = resolve_name(f"{_PACKAGE}.{self.correlated_image}")(pyramid, spacing)
        return volume


MEASURES = {
    "nmi": Measure("Normalised mutual information", "mutual_information:sample_whole", sharpness=0.3),
    "lncc": Measure(
        "Local correlation",
        "correlation:sample_intensities",
        by_patches=True,
        at_every_voxel=True,
        correlated_image="images:equalised",
        ranking_blur=1,
    ),
    "ssc": Measure("Self-similarity context", "self_similarity:sample_descriptors", channels=12),
    "ngf": Measure(
        "Normalised gradient fields", "gradient_fields:sample_gradients", by_patches=True, sharpness=0.3, ranking_blur=1
    ),
    "mse": Measure("Mean squares", "mean_squares:sample_values", sharpness=0.5),
    "lc2": Measure("Linear correlation of linear combination", "lc2:sample_patches", by_patches=True, ranking_blur=2),
    "local_nmi": Measure("Regional mutual information", "mutual_information:sample_regions", sharpness=0.3),
    "gradient": Measure(
        "Correlation of gradient magnitudes",
        "correlation:sample_edge_strengths",
        by_patches=True,
        sharpness=0.7,
        correlated_image="images:edge_strength",
    ),
    "edges": Measure(
        "Correlation of learned edge maps",
        "correlation:sample_unchanged",
        by_patches=True,
        on_edge_maps=True,
        correlated_image="images:unchanged",
    ),
    "detail": Measure(
        "Correlation of locally normalised fine detail",
        "correlation:sample_fine_detail",
        by_patches=True,
        correlated_image="images:fine_detail",
    ),
}
