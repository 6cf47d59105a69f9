"""How often the guess of a modality is right: on subjects left out of its training, and on the evaluation data.

python -m Testing.Benchmarks.modalities DATA_FOLDER
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import SimpleITK as sitk

from regsure.imaging.masks import without_ringing
from regsure.imaging.volume import Volume
from regsure.pairs.modality import detect_modality
from regsure.selection.training.modalities import examples, fit_guesser
from regsure.selection.training.networks import subject_folds

EVALUATION = {
    "CT": ("head/*_ct.nii.gz", "organs/CT.nii.gz", "organs/CT_whole.nii.gz", "lung/*[ep].nii.gz"),
    "MR": (
        *("oasis/*_t1.nii.gz", "colin27/T1.nii.gz", "head/*_mr_*", "organs/MR.nii.gz", "liver/*/*.nii.gz"),
        "cardiac_mr/*[0-9].nii.gz",
    ),
    "PET": ("head/*_pet.nii.gz",),
    "US": ("echo/*_E[DS].png", "echo_cine/valve_4d.nii.gz"),
    "other": ("retina/*.tif", "histology/*.jpg", "microscopy/cortex_mean.tif", "oasis/*_labels.nii.gz"),
}


def print_counts(guesses):
    for name, counts in sorted(guesses.items()):
        print(f"| {name} | {counts.total()} |", ", ".join(f"{n} {guess}" for guess, n in counts.most_common()), "|")


def left_out(known):
    folds, guesses = subject_folds([one.subject for one in known]), defaultdict(Counter)
    for fold in set(folds.values()):
        guesser = fit_guesser([one for one in known if folds[one.subject] != fold])
        for one in (one for one in known if folds[one.subject] == fold):
            kind = "simulated" if one.subject.startswith("simulated") else "real"
            guesses[f"{one.modality}, {kind}"][guesser.guess(one.traits)] += 1
    return guesses


def evaluated(data):
    guesses = defaultdict(Counter)
    for modality, patterns in EVALUATION.items():
        for path in (path for pattern in patterns for path in (data / "evaluation").glob(pattern)):
            image = sitk.ReadImage(path)
            image = image[:, :, :, 0] if image.GetDimension() == 4 else image
            guess = detect_modality(image, without_ringing(Volume.from_image(image)))
            guesses[f"{modality}, {path.relative_to(data).parts[1]}"][guess] += 1
    return guesses


if __name__ == "__main__":
    print_counts(left_out(examples(Path(sys.argv[1]))))
    print_counts(evaluated(Path(sys.argv[1])))
