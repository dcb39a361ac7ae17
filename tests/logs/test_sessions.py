import math
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addictsim.logs.sessions import SessionConfig, Split, by_user_and_time, with_sessions

quick = settings(max_examples=80, deadline=None, derandomize=True, database=None)
logs = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40).map(lambda k: 30 * k)), min_size=1, max_size=30)


def split_up(rows, **columns):
    """`rows` are (user, minute)."""
    views = pl.DataFrame(rows, {"user": pl.Int32, "minute": pl.Int64}, orient="row").with_row_index("row")
    timestamp = (pl.col.minute * 60_000_000).cast(pl.Datetime("us", "UTC"))
    extra = (pl.Series(name, values, pl.String) for name, values in columns.items())
    return with_sessions(views.with_columns(*extra, timestamp=timestamp), SessionConfig())


def rows_by_session(views):
    return [part["row"].to_list() for part in views.partition_by("user", "session", maintain_order=True)]


@quick
@given(logs)
def test_sessions_break_at_pauses_over_an_hour_and_ties_keep_the_files_order(rows):
    expected = []
    for index in sorted(range(len(rows)), key=rows.__getitem__):
        last = rows[expected[-1][-1]] if expected else None
        if last is None or last[0] != rows[index][0] or rows[index][1] - last[1] > 60:
            expected.append([])
        expected[-1].append(index)
    views = split_up(rows)
    assert rows_by_session(views) == expected
    assert views["position"].to_list() == [k for session in expected for k in range(len(session))]
    assert views["session_length"].to_list() == [len(session) for session in expected for _ in session]


@quick
@given(logs)
def test_missing_session_ids_leave_the_gap_rule(rows):
    assert split_up(rows, session_id=[None] * len(rows)).drop("session_id").equals(split_up(rows))


def test_the_logs_own_sessions_may_overlap_and_outlast_a_pause():
    rows = [(0, 0), (0, 1), (0, 2), (0, 500), (1, 0), (0, 900)]
    assert rows_by_session(split_up(rows, session_id=["b", "a", "b", "a", "a", None])) == [[0, 2], [1, 3], [5], [4]]


def test_the_last_fifth_of_each_users_sessions_is_the_test():
    views = split_up([(count, 100 * k) for count in range(1, 61) for k in range(count)])
    for count, splits in views.group_by("user").agg("split").iter_rows():
        assert splits == sorted(splits)
        assert splits[0] == Split.TRAIN
        assert splits.count(Split.TEST) == min(math.ceil(Fraction(count, 5)), count - 1)
        assert splits.count(Split.VALIDATION) == (count - splits.count(Split.TEST) + 4) // 8


@quick
@given(
    st.integers(0, 3000), st.integers(1, 40), st.sampled_from(["ties", "spread", "nested", "extreme"]), st.integers(0)
)
def test_the_order_is_that_of_a_stable_sort(count, users, times, seed):
    rng = np.random.default_rng(seed)
    time = {
        "ties": rng.integers(3, size=count),
        "spread": rng.integers(10**12, size=count),
        "nested": 1 << rng.integers(63, size=count),
        "extreme": rng.choice([-(2**63), -1, 0, 2**63 - 1], count),
    }[times]
    user = (1000 + users * rng.random(count) ** 4).astype(np.int32)
    order, ordered = by_user_and_time(user, time)
    np.testing.assert_array_equal(order, np.lexsort((time, user)))
    np.testing.assert_array_equal(ordered, time[order])


@pytest.mark.parametrize("columns", [{}, {"session_id": []}])
def test_no_views_give_no_sessions(columns):
    assert split_up([], **columns).select("session", "position", "session_length", "split").is_empty()
