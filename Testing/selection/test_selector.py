import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import regsure
from regsure.edges.model_file import write_model
from regsure.samples import make_pair
from regsure.selection.options import SELECTORS, STRATEGIES
from regsure.selection.recipes import RECIPES
from regsure.selection.selector import load_selector, shipped_selector, spin_roulette
from regsure.selection.training.deformable_labelling import RecipeLabel
from regsure.selection.training.labelling import PairLabel
from regsure.selection.training.manifest import read_known_pairs
from regsure.selection.training.site import train_on_deformations, train_on_labels
from Testing.support.command import regsure as command
from Testing.support.services import PROJECT


def test_the_wheel_draws_other_measures_in_proportion_to_their_fitness():
    fitness = {"nmi+newton": 1.0, "nmi+powell": 0.9, "ssc+descent": 0.6, "ssc+newton": 0.5, "ngf+newton": 0.2}
    draws = Counter(tuple(spin_roulette(fitness, 2, np.random.default_rng(seed))) for seed in range(1000))
    assert set(draws) == {("nmi+newton", "ssc+descent"), ("nmi+newton", "ngf+newton")}
    assert draws["nmi+newton", "ssc+descent"] == pytest.approx(750, abs=45)


def test_both_networks_learn_a_rule_and_survive_saving(tmp_path):
    rng, labels = np.random.default_rng(0), []
    for index in range(60):
        errors = np.full(len(STRATEGIES), 3.0)
        errors[5 * (index % 2)] = 0.1
        features = {"kind": index % 2 + rng.normal(0, 0.1), "idle": rng.normal(), "constant": 1.0}
        labels.append(
            PairLabel(f"subject {index // 4}", features, errors, np.full(len(errors), 0.1), 0.1, 0.001, index)
        )
    selector, table = train_on_labels(labels)
    closed = {row["choice"]: row["gap_closed"] for row in table}
    assert min(closed[kind] for kind in SELECTORS) > 0.95
    assert closed["random"] < 0
    selector.save(tmp_path / "model.npz")
    loaded = load_selector(tmp_path / "model.npz")
    assert [next(iter(loaded.fitness({"kind": kind}))) for kind in (0, 1)] == [STRATEGIES[0], STRATEGIES[5]]


def recipe_labels(count):
    """A feature names the better of two families of recipes. Which of its two is best shows only in the race."""
    rng = np.random.default_rng(0)
    for index in range(count):
        errors = np.full(len(RECIPES), 3.0)
        errors[[0, 1] if index % 2 else [2, 3]] = rng.permutation([1.0, 1.2])
        for _ in range(2):
            evidence = np.column_stack([-np.log(errors), rng.normal(0, 0.1, (len(errors), 2))])
            features = {"kind": index % 2 + rng.normal(0, 0.1), "idle": rng.normal()}
            yield RecipeLabel(f"subject {index // 4}", "", index, features, errors, evidence, 1)


def test_the_choice_of_recipe_learns_a_rule_and_the_race_adds_what_it_sees(tmp_path):
    recipes, table = train_on_deformations(list(recipe_labels(40)))
    closed = {row["choice"]: row["gap_closed"] for row in table}
    assert closed["random"] < 0 < 0.7 < closed["first choice"] < 0.9 < 0.97 < closed["race"]
    replace(shipped_selector(), deformable=recipes).save(tmp_path / "model.npz")
    loaded = load_selector(tmp_path / "model.npz").deformable
    first_choices = [next(iter(loaded.expected_errors({"kind": kind}, RECIPES))) for kind in (1, 0)]
    assert [list(RECIPES).index(name) // 2 for name in first_choices] == [0, 1]


def test_the_shipped_selector_knows_every_recipe_and_what_a_deformation_sees():
    pair = make_pair("head", ("CT", "T2"), "deformable", dimension=2, spacing=2)
    features, recipes = regsure.register(pair.fixed, pair.moving, "deformable").features, shipped_selector().deformable
    assert set(features) >= set(recipes.features)
    assert recipes.recipes == tuple(RECIPES)


def test_the_shipped_selector_knows_every_feature_and_avoids_a_hopeless_measure():
    pair = make_pair("head", ("CT", "T2"))
    features = regsure.register(pair.fixed, pair.moving).features
    assert (tuple(features), STRATEGIES) == (shipped_selector().features, shipped_selector().strategies)
    for kind in SELECTORS:
        assert load_selector(kind).fitness(features)["mse+newton"] < 0.05


@pytest.mark.parametrize(
    ("kind", "version", "cause"), [("selector", 3, "newer"), ("edge forest", 1, "kind"), ("selector", 1, "damaged")]
)
def test_other_model_files_are_refused(tmp_path, kind, version, cause):
    write_model(tmp_path / "model.npz", kind, version, {})
    with pytest.raises(regsure.InputError, match=cause):
        load_selector(tmp_path / "model.npz")


@pytest.fixture
def site(tmp_path):
    """Two subjects: the truth of one is a table of points, and that of the other a transform."""
    pairs = [make_pair(dimension=2, spacing=3, seed=seed) for seed in (1, 2)]
    for name, pair in zip("ab", pairs, strict=True):
        sitk.WriteImage(pair.fixed, tmp_path / f"{name}-fixed.nrrd")
        sitk.WriteImage(pair.moving, tmp_path / f"{name}-moving.nrrd")
    points = np.hstack([pairs[0].fixed_points, pairs[0].moving_points])
    np.savetxt(tmp_path / "a.csv", points, delimiter=",", header="fx,fy,mx,my", comments="")
    sitk.WriteTransform(pairs[1].transform, tmp_path / "b.tfm")
    rows = "Our pairs\n\nFixed;Moving;Truth;Tolerance mm\n"
    rows += "a-fixed.nrrd;a-moving.nrrd;a.csv;2,5\nb-fixed.nrrd;b-moving.nrrd;b.tfm"
    (tmp_path / "pairs.csv").write_text(rows)
    return pairs


def test_a_table_of_pairs_is_read_as_a_spreadsheet_saves_it(tmp_path, site):
    known = read_known_pairs(tmp_path / "pairs.csv")
    assert [one.tolerance_mm for one in known] == [2.5, None]
    assert known[0].subject != known[1].subject
    for one, pair in zip(known, site, strict=True):
        mapped = [pair.transform.TransformPoint(point) for point in one.fixed_points[:, :2].tolist()]
        np.testing.assert_allclose(mapped, one.moving_points[:, :2], atol=1e-6)
    (tmp_path / "a.csv").write_text("Label;Moving Y;Moving X;Fixed X;Fixed Y\nA;4;3;1,5;2")
    point = read_known_pairs(tmp_path / "pairs.csv")[0]
    assert (point.fixed_points.tolist(), point.moving_points.tolist()) == ([[1.5, 2, 0]], [[3, 4, 0]])
    (tmp_path / "a.csv").write_text("1,2,3,4\n1,2,three,4")
    with pytest.raises(regsure.InputError, match=r"a\.csv, line 2"):
        read_known_pairs(tmp_path / "pairs.csv")


def assert_usable(folder, pair):
    assert "network" in (folder / "report.html").read_text()
    result = regsure.register(pair.fixed, pair.moving, selector=folder / "selector.npz", history=False)
    assert pair.error(result.transform) < 1
    assert result.verdict == "reliable"
    return json.loads((folder / "report.json").read_text())


def test_training_on_a_site_s_pairs(tmp_path, site):
    options = "--pairs", tmp_path / "pairs.csv", "--variants", 4, "--simulated", 0, "-o", tmp_path / "out"
    assert command("train-selector", *options).exit_code == 0
    rows = {row["choice"]: row for row in assert_usable(tmp_path / "out", site[0])["validation"]}
    assert rows["oracle"]["success"] == 1


def test_training_the_deformable_choice_on_label_maps(tmp_path):
    rows = ["fixed,moving,fixed_labels,moving_labels,model"]
    for seed in 1, 2:
        pair = make_pair("head", ("T1", "T1"), "deformable", dimension=2, spacing=3, seed=seed)
        names = [f"{seed}-{part}.nrrd" for part in rows[0].split(",")[:4]]
        for name in names:
            sitk.WriteImage(getattr(pair, name[2:-5]), tmp_path / name)
        rows.append(",".join([*names, "deformable"]))
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    options = "--pairs", tmp_path / "pairs.csv", "--variants", 4, "--simulated", 0, "-o", tmp_path / "out"
    assert command("train-selector", *options).exit_code == 0
    assert "Deformations, on unseen subjects" in (tmp_path / "out/report.html").read_text()
    assert load_selector(tmp_path / "out/selector.npz").deformable.recipes == tuple(RECIPES)
    result = regsure.register(pair.fixed, pair.moving, "deformable", selector=tmp_path / "out/selector.npz")
    assert pair.error(result.transform) < 1.5


def test_training_on_the_run_database(tmp_path, site):
    def train():
        return command("train-selector", "--history", tmp_path / "runs.sqlite", "-o", tmp_path / "out")

    for seed in range(8):
        regsure.register(site[seed % 2].fixed, site[seed % 2].moving, seed=seed, history=tmp_path / "runs.sqlite")
        if seed == 2:
            assert train().exit_code == 2
    assert train().exit_code == 0
    assert assert_usable(tmp_path / "out", site[0])["examples"] == 8


@pytest.mark.parametrize(
    ("name", "best", "second", "second_fitness"),
    [
        ("selector-0.1.0", "ngf+descent", "ngf+newton", 0.798982),
        ("selector-0.2.0", "ngf+descent", "ngf+newton", 0.880515),
        ("selector-0.3.0", "ngf+descent", "ngf+newton", 0.880515),
        ("site-selector-0.2.0", "nmi+newton", "nmi+descent", 0.929856),
    ],
)
def test_a_model_of_a_release_gives_the_same_choice(name, best, second, second_fitness):
    path = PROJECT / f"Testing/stored/{name}.npz"
    selector = load_selector(path)
    fitness = selector.fitness({"count_CT": 1, "count_MR": 1, "count_PET": 0, "count_US": 0, "three_dimensional": 1})
    assert list(fitness.items())[:2] == [(best, 1), (second, pytest.approx(second_fitness, abs=1e-5))]
    pair = make_pair(dimension=2, spacing=2)
    result = regsure.register(pair.fixed, pair.moving, selector=path)
    assert pair.error(result.transform) < result.error_mm < 2
    assert pair.error(regsure.register(pair.fixed, pair.moving, "deformable", selector=path).transform) < 1
