"""Logs with several rows for one view give the views of the log that has one."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import addictsim
from addictsim.basics import InputError
from addictsim.logs.read import ReadConfig
from tests.support import read_log

COLUMNS = ["user_id", "video_id", "watch_seconds", "duration_seconds", "click", "category"]


def steps(watch, size):
    return [*np.arange(size, watch - 1e-9, size), watch]


def cumulative(watch, duration, rng):
    return [(total, total) for total in steps(watch, 10)]


def cumulative_from_start(watch, duration, rng):
    return [(10 * k, total) for k, total in enumerate(steps(watch, 10))]


def increments(watch, duration, rng, size=10):
    return [(size * k, total - size * k) for k, total in enumerate(steps(watch, size))]


def split(watch, duration, rng, total=False):
    if watch < 2 or rng.random() > 0.05:
        return [(0, watch)]
    first = round(watch * rng.uniform(0.2, 0.8), 3)
    return [(0, first), (first + rng.uniform(5, 120), watch if total else watch - first)]


def tied(form):
    return lambda *view: [(0, seconds) for _, seconds in form(*view)]


def loops(watch, duration, rng):
    return increments(watch, duration, rng, duration)


FORMS = {
    "one row": lambda watch, duration, rng: [(0, watch)],
    "cumulative": cumulative,
    "cumulative from the start": cumulative_from_start,
    "cumulative with a start row": lambda *view: [(0, 0), *cumulative(*view)],
    "cumulative, one timestamp": tied(cumulative),
    "increments": increments,
    "increments at their ends": lambda *view: [(start + seconds, seconds) for start, seconds in increments(*view)],
    "increments, one timestamp": tied(increments),
    "start and stop": lambda watch, duration, rng: [(0, 0), (watch, watch)],
    "blank start and stop": lambda watch, duration, rng: [(0, None), (watch, watch)],
    "start and stop, one timestamp": lambda watch, duration, rng: [(0, 0), (0, watch)],
    "loops": loops,
    "loops, one timestamp": tied(loops),
    "cumulative loops": lambda watch, duration, rng: [(total, total) for total in steps(watch, duration)],
    "pause": split,
    "pause, cumulative": lambda *view: split(*view, total=True),
}
MIXABLE = ["one row", "cumulative", "cumulative, one timestamp", "increments", "start and stop", "loops", "pause"]


def rewrite(log, form_of, rng, resent=0.0):
    """A pause delays the user's later views too."""
    rows, delay, user = [], 0.0, None
    for view, (who, watch, duration) in enumerate(log["user_id", "watch_seconds", "duration_seconds"].iter_rows()):
        delay, user = (delay if who == user else 0.0), who
        parts = FORMS[name := form_of(who)](watch, duration, rng)
        rows += [(view, delay + at, seconds if seconds is None else round(seconds, 3)) for at, seconds in parts]
        delay += parts[-1][0] - parts[0][1] if name.startswith("pause") and len(parts) > 1 else 0
    rows += [(view, at + 0.3, seconds) for view, at, seconds in rows if rng.random() < resent]
    view, at, seconds = pl.DataFrame(rows, {"view": pl.Int64, "at": float, "seconds": float}, orient="row")
    late = pl.duration(milliseconds=(at * 1000).round().cast(pl.Int64))
    return log[view].with_columns(timestamp=pl.col.timestamp + late, watch_seconds=seconds)


def views_of(rows, **settings):
    log = read_log(rows, ReadConfig(**settings))
    assert len(log.views) + sum(log.facts.dropped.values()) == len(rows)
    return log.views.sort("user_id", "timestamp", maintain_order=True)[COLUMNS]


@pytest.fixture(scope="module")
def null_log():
    return addictsim.generate(users=250, carryover=0).log


@pytest.fixture(scope="module")
def plain_log():
    """With no video twice in a row, which in a log that has pauses could be either one view or two."""
    log = addictsim.generate(users=90, carryover=0, seed=3).log
    return log.filter(pl.col.video_id.ne_missing(pl.col.video_id.shift()), pl.col.watch_seconds > 0)


def test_a_video_that_the_feed_repeats_by_chance_stays_two_views(null_log):
    assert (null_log["video_id"] == null_log["video_id"].shift()).sum() > 100
    for log in (null_log, addictsim.generate(users=100, videos=60, clumping=0.8).log):
        assert len(views_of(log, min_views=1)) == len(log)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_null_logs_views(null_log, name):
    rows = rewrite(null_log, lambda user: name, np.random.default_rng(0))
    found, expected = views_of(rows.sample(fraction=1, shuffle=True, seed=0)), views_of(null_log)
    assert found["watch_seconds"].sum() == pytest.approx(expected["watch_seconds"].sum(), rel=3e-4)
    assert len(found) == pytest.approx(len(expected), abs=10)


@pytest.mark.parametrize("seed", range(8))
def test_random_mixes_of_forms_give_the_same_views(plain_log, seed):
    rng = np.random.default_rng(seed)
    chosen = rng.choice(MIXABLE, rng.integers(2, 6), replace=False)
    forms = dict(enumerate(rng.choice(chosen, 90)))
    form_of = forms.__getitem__ if seed % 2 else lambda user: rng.choice(chosen)
    rows = rewrite(plain_log, form_of, rng, resent=rng.choice([0, 0.05]))
    assert_frame_equal(views_of(rows), views_of(plain_log), abs_tol=1e-6)


def test_progress_rows_with_an_unsteady_beat(plain_log):
    rng = np.random.default_rng(0)
    FORMS["unsteady"] = lambda watch, duration, rng: [
        (total + rng.uniform(0, 0.1), total)
        for total in [*(t - rng.uniform(0, 0.4) for t in steps(watch, 5)[:-1]), watch]
    ]
    rows = rewrite(plain_log, lambda user: "unsteady", rng)
    del FORMS["unsteady"]
    found, expected = views_of(rows), views_of(plain_log)
    assert [len(found), found["watch_seconds"].sum()] == pytest.approx(
        [len(expected), expected["watch_seconds"].sum()], rel=2e-3
    )


@pytest.mark.parametrize(
    ("name", "resent"), [("cumulative", 0), ("start and stop", 0), ("loops", 0), ("pause", 0), ("one row", 0.05)]
)
def test_the_summary_is_the_null_logs_and_counts_the_merged_rows(null_log, tmp_path, name, resent):
    rows = rewrite(null_log, lambda user: name, np.random.default_rng(1), resent)
    rows.write_csv(tmp_path / "log.csv")
    run = addictsim.audit(tmp_path / "log.csv", tmp_path / "run", quiet=True)
    assert run.audit.carryover.verdict not in ("reinforcing", "satiating")
    assert run.audit.usage.minutes_per_day.mean == pytest.approx(7.55, abs=0.02)
    merged = run.audit.dropped["sent again later" if resent else "another row of the same view"]
    assert merged == pytest.approx(len(rows) - len(null_log), abs=25)
    assert "rows repeat or continue a view, and were merged" in str(run)


def test_rows_that_repeat_a_timestamp_with_another_watch_time_are_not_added(plain_log):
    wrong = plain_log.sample(fraction=0.04, seed=0).with_columns(pl.col.watch_seconds.shuffle(0))
    assert_frame_equal(views_of(pl.concat([plain_log, wrong])), views_of(plain_log))


def test_a_form_that_the_clock_cannot_settle_asks_for_the_option(plain_log):
    views = plain_log.with_columns(timestamp=pl.col.timestamp.min() + pl.duration(hours=pl.int_range(pl.len())))
    rows = pl.concat([views.with_columns(pl.col.watch_seconds / 2), views])
    with pytest.raises(InputError, match="--repeated-rows cumulative"):
        views_of(rows)
    assert_frame_equal(views_of(rows, repeated_rows="cumulative"), views_of(views))
    added = views_of(rows, repeated_rows="increments")["watch_seconds"]
    assert added.to_numpy() == pytest.approx(1.5 * views_of(views)["watch_seconds"].to_numpy())


def test_progress_events_with_no_watch_time_are_one_view(plain_log):
    rows = rewrite(plain_log, lambda user: "increments", np.random.default_rng(0)).drop("watch_seconds")
    found, expected = (views_of(log, watch_from_gaps=True) for log in (rows, plain_log))
    assert found["watch_seconds"].mean() == pytest.approx(expected["watch_seconds"].mean(), rel=0.05)
