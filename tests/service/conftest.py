"""Two runs to serve: a synthetic one with videos, and one of whole sessions that counts as real."""

import polars as pl
import pytest

import addictsim


@pytest.fixture(scope="session")
def markup():
    """A value of the log's residence column."""
    return "town<img src=x onerror=alert(1)>"


@pytest.fixture(scope="session")
def video_run(tmp_path_factory, markup):
    """With a fast simulator, and a seed other than the requests' default. Not to be changed."""
    log = addictsim.generate(users=120, videos=150, days=9, sessions_per_day=0.9, seed=6).log
    log = log.with_columns(log["residence"].replace("urban", markup))
    run = addictsim.audit(log, tmp_path_factory.mktemp("videos") / "run", seed=3, quiet=True)
    return addictsim.train(run, simulator="fast", fast_members=2, fast_epochs=2, quiet=True)


@pytest.fixture(scope="session")
def session_run(tmp_path_factory, video_run):
    """Only audited."""
    start = pl.from_epoch(pl.col.day.cast(pl.Int64) * 86400 + (60 * pl.col.start_minute).cast(pl.Int64))
    rows = video_run.sessions.select(
        "user_id", timestamp=start, end=start + pl.duration(seconds=60 * pl.col.minutes + 1)
    )
    users = rows.select("user_id").unique().with_columns((pl.col.user_id.cast(pl.Int64) % 4).alias("level"))
    folder = tmp_path_factory.mktemp("sessions")
    users.write_csv(folder / "users.csv")
    settings = {"columns": {"video_id": "none", "end": "end"}, "users": folder / "users.csv", "timezone": "UTC"}
    return addictsim.audit(rows, folder / "run", quiet=True, **settings)
