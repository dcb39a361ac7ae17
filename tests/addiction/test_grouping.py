from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addictsim.addiction.groups import FREQUENCY, MAX_OTHER_COLUMNS, NOT_STATED, OTHERS, RARE, group_users
from addictsim.logs import Log, LogFacts


def grouped(views_per_user=None, dataset=None, **columns):
    """Each column is a count of users by value."""
    profiles = pl.DataFrame({name: list(Counter(counts).elements()) for name, counts in columns.items()})
    log = Log(pl.DataFrame(), profiles, LogFacts(rows_read=0, dataset=dataset))
    return group_users(log, np.full(len(profiles), 10.0) if views_per_user is None else views_per_user)


def sizes(grouping, attribute):
    levels = grouping.attributes[attribute]
    return Counter(np.array(levels.names, object)[levels.codes])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(st.sampled_from([None, *range(-2, 90, 7)]), st.integers(1, 60), min_size=1), st.booleans())
def test_groups_hold_everyone_and_none_is_small(counts, as_text):
    counts = {key if key is None else str(key) if as_text else float(key): count for key, count in counts.items()}
    grouping = grouped(age=counts, score=counts)
    assert {*grouping.attributes, *grouping.not_compared} == {FREQUENCY, "age", "score"}
    for attribute in grouping.attributes:
        assert min(sizes(grouping, attribute).values()) >= 20
        assert sizes(grouping, attribute).total() == sum(counts.values())
        assert len(sizes(grouping, attribute)) == len(grouping.attributes[attribute].names) >= 2


def test_a_small_group_cannot_be_had_by_subtraction():
    assert sizes(grouped(city={"A": 50, "B": 30, "C": 3}), "city") == {"A + a few others": 53, "B": 30}
    assert sizes(grouped(city={"A": 50, "B": 15, None: 6}), "city") == {"A": 50, OTHERS: 21}


def test_only_users_with_no_value_are_called_not_stated():
    countries = {f"country {k}": 30 - k for k in range(9)}
    assert sizes(grouped(country=countries), "country")[RARE] == 69
    assert sizes(grouped(country=countries | {None: 3}), "country")[f"{RARE} + a few others"] == 72
    assert sizes(grouped(country=countries | {None: 40}), "country")[NOT_STATED] == 40
    assert sizes(grouped(age={15.0: 12, 30.0: 50, 70.0: 12}), "age") == {"18 to 35": 50, RARE: 24}


@pytest.mark.parametrize(
    ("name", "first", "step"),
    [
        ("contact", 13_800_138_001, 1),
        ("contact", 13_800_138_001, 777_777),
        ("born", 19_800_101, 101),
        ("member_no", 501, 9),
        ("row", 1, 1),
    ],
)
def test_numbers_that_identify_are_no_groups(name, first, step):
    assert "look like ids" in grouped(**{name: {float(first + step * k): 1 for k in range(90)}}).not_compared[name]


def test_a_cut_point_is_round_or_is_not_shown():
    wide, narrow = ({52_317.0 + step * k: 1 for k in range(90)} for step in (1013, 3))
    assert list(sizes(grouped(income=wide), "income")) == ["under 83,000", "83,000 to under 110,000", "110,000 or more"]
    assert sizes(grouped(income=narrow), "income") == {"lowest values": 30, "middle values": 30, "highest values": 30}


def test_a_label_that_many_share_may_still_be_one_persons():
    ids = {f"user{k}": 1 for k in range(100)}
    found = grouped(user_id=ids, invited_by={"user17": 25, "a@b.org": 25, "555-123-4567": 25, "10000-20000": 25})
    assert sorted(sizes(found, "invited_by")) == ["10000-20000", "group 1", "group 2", "group 3"]


def test_age_codes_are_not_taken_for_no_ages():
    assert "codes or labels that do not tell who is under 18" in grouped(age_group={"1": 30, "2": 30}).minors.statement


def test_minors_are_kept_apart_from_everyone_else():
    grouping = grouped(age={17.0: 60, 18.0: 25, 36.0: 20, 70.0: 4, 0.0: 2})
    assert sizes(grouping, "age") == {"under 18": 60, "18 to 35 + a few others": 27, "36 to 55 + a few others": 24}
    assert grouping.minors.assessed


@pytest.mark.parametrize("columns", [{"city": {"A": 50}}, {"age": {None: 50}}, {"age": {15.0: 19, 30.0: 90}}])
def test_minors_not_assessed(columns):
    minors = grouped(**columns).minors
    assert not minors.assessed
    assert minors.statement.startswith("Minors not assessed")
    assert "19" not in minors.statement


def test_frequency_bands_skip_nobody_and_adapt_to_a_light_log():
    heavy = grouped(np.repeat([99.0, 100, 250, 300], 20), city={"A": 80})
    assert list(sizes(heavy, FREQUENCY).values()) == [20] * 4
    light = grouped(np.repeat([5.0, 9, 40], 20), city={"A": 60})
    assert list(sizes(light, FREQUENCY)) == ["under 9 views", "9 to under 40 views", "40 views or more"]


def test_the_papers_income_bands_are_for_phone_prices_only():
    income = {1000.0 * k: 20 for k in range(1, 10)}
    assert list(sizes(grouped(dataset="THU", income=income), "income").values()) == [20, 40, 120]
    assert list(sizes(grouped(income=income), "income").values()) == [60, 60, 60]


def test_a_wide_table_is_bounded_and_never_crowds_out_age():
    grouping = grouped(**{f"c{k}": {"x": 25, "y": 25} for k in range(30)}, age={15.0: 25, 30.0: 25})
    assert list(grouping.attributes) == ["age", *(f"c{k}" for k in range(MAX_OTHER_COLUMNS))]
    assert "c29" in grouping.not_compared
