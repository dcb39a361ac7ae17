from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addictsim.addiction.grouping import FREQUENCY, MAX_OTHER_COLUMNS, OTHERS, group_users
from addictsim.logs.table import Log, LogFacts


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
