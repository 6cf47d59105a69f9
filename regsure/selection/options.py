"""The values that the options of `register` take. Needs only the standard library."""

MODELS = ("translation", "rigid", "affine", "deformable")
EFFORTS = ("fast", "standard", "exhaustive")
MODALITIES = ("CT", "MR", "PET", "US", "other")
SELECTORS = ("fitness", "classifier")

MEASURES = ("nmi", "lncc", "ssc", "ngf", "mse", "lc2", "local_nmi", "gradient", "edges")
OPTIMIZERS = ("newton", "descent", "powell", "annealing", "blocks")
# Block matching compares patches by correlation, so it goes only with the measures that do.
BLOCK_MEASURES = ("lncc", "gradient", "edges")
STRATEGIES = tuple(
    f"{measure}+{optimizer}"
    for measure in MEASURES
    for optimizer in OPTIMIZERS
    if optimizer != "blocks" or measure in BLOCK_MEASURES
)
