import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import entropy, rankdata

from regsure.selection.metrics import BINS, WOODS_FLOOR, column_ranks, level_scores, value_scores
from regsure.selection.ranking import rank_components

tables = arrays(float, st.tuples(st.integers(2, 12), st.integers(2, 6)), elements=st.integers(0, 9))


def test_each_score_follows_its_published_formula():
    rng = np.random.default_rng(0)
    r = rng.beta(2, 3, 5000)
    s = np.clip(r**2 + rng.normal(0.1, 0.05, 5000), 0, 0.999)
    joint = np.histogram2d(r, s, BINS, [(0, 1), (0, 1)])[0]
    h_r, h_s, h_rs = entropy(joint.sum(1)), entropy(joint.sum(0)), entropy(joint.ravel())
    information = h_r + h_s - h_rs
    groups = [s[np.floor(r * BINS) == level] + WOODS_FLOOR for level in np.unique(np.floor(r * BINS))]
    differences = np.unique(np.round((r - s) / 0.5 * BINS / 4), return_counts=True)[1]
    expected = {
        "msd": 1 / (1 + np.mean((r - s) ** 2) / 0.5**2),
        "adi": 1 / (1 + np.mean(abs(r - s)) / 0.5),
        "edi": 1 - entropy(differences) / np.log(BINS),
        "mif": information / np.log(BINS),
        "nmi": (h_r + h_s) / h_rs - 1,
        "ncc": (1 + np.corrcoef(r, s)[0, 1]) / 2,
        "cor": 1 - sum(len(group) * group.var() for group in groups) / (len(s) * s.var()),
        "woo": 1 - sum(len(group) * group.std() / group.mean() for group in groups) / len(s),
        "red": 2 * information / (h_r + h_s),
        "uni": 1 - (1 - information / h_rs),
        "aum": 1 - (1 - information / max(h_r, h_s)),
    }
    assert level_scores(r, s) | value_scores(r, s, 0.5) == pytest.approx(expected)


def test_constant_values_share_no_information():
    flat = np.full(100, 0.5)
    scores = level_scores(flat, flat) | value_scores(flat, flat, 1.0)
    assert [scores[name] for name in ("mif", "nmi", "cor", "red", "uni", "aum", "ncc")] == [0] * 6 + [0.5]


@given(tables)
def test_ranks_match_scipy(table):
    np.testing.assert_array_equal(column_ranks(table), rankdata(table, axis=0) - 1)


@given(tables)
def test_a_row_that_no_metric_likes_less_is_never_behind(table):
    first = rank_components(table, np.ones(table.shape[1]))[:, 0]
    at_least_as_good = (table[:, None] >= table).all(axis=2)
    assert np.all((first[:, None] >= first - 1e-9)[at_least_as_good])


def test_near_copies_share_one_vote():
    table = np.array([[1, 1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 0, 1, 1]], float)
    assert rank_components(table, np.ones(7))[:, 0].argmax() == 0
    assert rank_components(table, np.array([0.2] * 5 + [1, 1]))[:, 0].argmax() == 1


def test_when_the_metrics_split_evenly_the_compromise_wins():
    one_side, other_side = [4, 3, 2, 1, 0], [0, 3, 1, 2, 4]
    table = np.array([one_side] * 3 + [other_side] * 3, float).T
    assert rank_components(table, np.ones(6))[:, 0].argmax() == 1
