"""Small logs of whole sessions, in which an arm does something known."""

from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import addictsim

FIRST, DAYS, START, END = date(2025, 3, 3), 28, 7, 20


def day(number):
    return FIRST + timedelta(int(number))


@pytest.fixture(scope="session")
def trial():
    """Makes an experiment. `change` gets user × day minutes and where they are treated, and returns what happens."""

    def make(change=lambda minutes, treated: minutes, users=600, seed=0, share=0.5, stagger=1):
        rng = np.random.default_rng(seed)
        level, is_treated = rng.lognormal(3, 0.6, (users, 1)), rng.random(users) < share
        natural = level * rng.gamma(4, 0.25, (users, DAYS)) * (rng.random((users, DAYS)) < 0.8)
        start = START + rng.integers(stagger, size=users)
        during = (np.arange(DAYS) >= start[:, None]) & (np.arange(DAYS) <= END)
        minutes = change(natural.copy(), during & is_treated[:, None]).round(1)
        user, days = np.nonzero(minutes)
        seconds = datetime(2025, 3, 3, tzinfo=UTC).timestamp() + 86_400 * days + 3600 * rng.integers(6, 12, len(user))
        ids = pl.Series([f"u{number:04}x" for number in range(users)])
        columns = {"user_id": ids.gather(user), "timestamp": seconds.astype(int) + 1, "age": 10 + user % 40}
        log = pl.DataFrame(columns | {"watch_seconds": 60 * minutes[user, days]})
        arms = pl.DataFrame({"user_id": ids, "arm": np.where(is_treated, "limit", "control")})

        def measure(log=log, arms=arms, **settings):
            settings = {"start": day(START), "end": day(END), "columns": {"video_id": "none"}} | settings
            return addictsim.experiment(log, arms, timezone="UTC", **settings)

        truth = {"minutes": minutes, "during": during, "is_treated": is_treated, "start": list(map(day, start))}
        return SimpleNamespace(log=log, arms=arms, measure=measure, day=day, **truth)

    return make
