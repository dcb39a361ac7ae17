import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addictsim.addiction.groups.cohorts import _ratio_gap
from addictsim.stats import Ratio
from addictsim.stats.small_groups import is_plain, public_labels, shown_groups

IDS = {"10", "4711", "bob", "k7Hq2xPz9"}


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), min_size=2, max_size=7))
def test_neither_a_shown_group_nor_all_that_is_hidden_is_small(sides):
    rest, *users = counts = np.array([[a + b, a, b] for a, b in sides])
    shown = np.array([False, *shown_groups(np.array(users).tolist(), rest.tolist())])
    known = np.array([*counts[shown], counts[~shown].sum(0)])[:, counts.sum(0) >= 20]
    assert not ((known > 0) & (known < 20)).any()


def test_no_more_is_hidden_than_it_takes():
    assert shown_groups([[90], [30], [50]], [0]) == [True, True, True]
    assert shown_groups([[90], [30], [50], [3]], [0]) == [True, False, True, False]


@pytest.mark.parametrize(
    "text", ["shortest first", "top 10", "ranker v2.1", "NDCG@10", "bobsled", "50000-99999", "乡村"]
)
def test_a_plain_name_is_shown(text):
    assert is_plain(text, IDS.intersection)


@pytest.mark.parametrize(
    "text",
    [
        "for Bob",
        "u4711",
        "xk7Hq2xPz9y",
        "to ann@example.org",
        "+86 138 0013 8000",
        "13,800,138,001",
        "1985-03-12",
        "/home/ann",
        "x" * 65,
    ],
)
def test_a_name_that_could_identify_someone_is_not(text):
    assert not is_plain(text, IDS.intersection)


def test_labels_stay_apart_and_are_changed_only_once():
    labels = list(public_labels(["under 1,234", "under 5,678", "under 18", "a@b.org + a few others"]).values())
    assert labels == ["lowest values", "lowest values (2)", "under 18", "group 4 + a few others"]
    assert list(public_labels(labels).values()) == labels


@pytest.mark.parametrize("chance", [0.002, 0.3])
def test_groups_that_are_alike_seldom_differ_in_time_spent(chance):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(400):
        sessions = 1 + rng.lognormal(2, 1, 300).astype(int)
        long = rng.binomial(sessions, np.minimum(chance * rng.lognormal(0, 0.7, 300), 1))
        alarms += _ratio_gap(Ratio.of(long[:25], sessions[:25]), Ratio.of(long[25:], sessions[25:]))[1] < 0.05
    assert alarms / 400 <= 0.05
