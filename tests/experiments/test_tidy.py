"""The quick first pass gives the views that cleaning gives, whatever is wrong with some users' rows."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from addictsim.logs.engine import LocalEngine
from addictsim.logs.partitions import first_pass
from addictsim.logs.read import ReadConfig
from addictsim.logs.read.reading import Reading
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.tidy import tidy_pass

COLUMNS = ["user_id", "timestamp", "watch_seconds", "position"]


def damaged_log(seed):
    rng, rows = np.random.default_rng(seed), 20_000
    watch = rng.exponential(15, rows).round(3)
    milliseconds = np.cumsum(1000 * np.roll(watch, 1) + 500 + 4e6 * (rng.random(rows) < 0.1)).astype(np.int64)
    user = np.arange(rows) // 40
    log = pl.DataFrame(
        {
            "user_id": [f"u{number}" for number in user],
            "video_id": rng.integers(5000, size=rows),
            "timestamp": 1_700_000_000_000 + milliseconds,
            "watch_seconds": watch,
            "duration_seconds": 30.0,
            "click_score": rng.random(rows),
            "age": 10 + user % 50,
        }
    )
    faults = [
        {"watch_seconds": -1.0},
        {"watch_seconds": None},
        {"watch_seconds": 5000.0},
        {"watch_seconds": 1e5},
        {"timestamp": 5},
        {"user_id": pl.lit("guest")},
        {"user_id": None},
        {"video_id": None},
        {"click_score": 7.0},
        {"age": 99},
    ]
    for fault in faults:
        ((name, value),) = fault.items()
        chosen = pl.Series(rng.random(rows) < 0.0005)
        log = log.with_columns(pl.when(chosen).then(value).otherwise(name).alias(name))
    copies = log.sample(6, seed=seed)
    again = copies.filter(pl.col.watch_seconds > 1).with_columns(pl.col.timestamp + 100)[:2]
    return pl.concat([log, copies, again]).sample(fraction=1, shuffle=True, seed=seed)


@pytest.mark.parametrize("seed", range(3))
def test_the_views_and_profiles_are_those_of_cleaning(seed):
    reading, config = Reading.of(damaged_log(seed), ReadConfig(min_views=1)), SessionConfig()
    facts, _, [(views, profiles)] = first_pass(reading, config, LocalEngine(), 1, 10**6, lambda _, *tables: tables)
    found = tidy_pass(reading, config, lambda own, ids: own.with_columns(user_id=ids.gather(own["user"]))[COLUMNS])
    assert_frame_equal(pl.concat(found.results), views[COLUMNS], check_row_order=False)
    assert_frame_equal(found.profiles, profiles)
    assert found.facts.dropped == facts.dropped and len(found.cleaned) < len(views) / 3


def test_an_id_with_two_spellings_is_left_to_cleaning():
    log = damaged_log(0).with_columns(
        pl.when(pl.col.video_id < 50).then(" " + pl.col.user_id).otherwise("user_id").alias("user_id")
    )
    assert tidy_pass(Reading.of(log, ReadConfig(min_views=1)), SessionConfig(), lambda *_: None) is None
