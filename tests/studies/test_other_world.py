"""A study of a log from a world that shares no code, and few assumptions, with the project's generator.

Watch times pile up at a skip and at the video's end. Sameness works through the last three views and the run, people
tire with the minutes, and the feed favours the categories that each user likes, which confounds repeats with taste.
"""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import addictsim
from addictsim.studies import StudyConfig
from addictsim.studies.study import run_study

USERS, SESSIONS, CATEGORIES, PER_CATEGORY, HORIZON = 600, 8, 12, 40, 150


class OtherWorld:
    def __init__(self, effect, seed):
        self.effect, self.rng = effect, np.random.default_rng(seed)
        rng = self.rng
        self.keenness, self.taste = rng.normal(0, 0.5, USERS), rng.normal(0, 0.4, (USERS, CATEGORIES))
        self.quality, self.duration = rng.normal(0, 0.5, CATEGORIES * PER_CATEGORY), rng.uniform(8, 60, 480).round()

    def feeds(self, user, stickiness):
        shape = (len(user), HORIZON)
        category = (self.taste[user, None] + self.rng.gumbel(size=(*shape, CATEGORIES))).argmax(-1)
        for k in range(1, HORIZON):
            category[:, k] = np.where(self.rng.random(len(user)) < stickiness, category[:, k - 1], category[:, k])
        return category * PER_CATEGORY + self.rng.integers(0, PER_CATEGORY, shape)

    def watch(self, user, video):
        """Seconds by session and position; NaN once the user has left."""
        rng, category, count = self.rng, video // PER_CATEGORY, len(user)
        seconds, here, run, total = np.full(video.shape, np.nan), np.ones(count, bool), np.zeros(count), np.zeros(count)
        for k in range(HORIZON):
            alike = (category[:, max(k - 3, 0) : k] == category[:, k, None]).sum(1) / 3
            run = (run + 1) * (k > 0) * (category[:, k] == category[:, k - 1])
            pull = self.keenness[user] + self.taste[user, category[:, k]] + self.quality[video[:, k]]
            pull += 0.8 * self.effect * alike + rng.logistic(size=count)
            share = np.where(pull > 1, 1 + rng.exponential(0.15, count), rng.uniform(0.1, 1, count))
            own = np.where(pull < -0.7, rng.uniform(0.5, 3, count), share * self.duration[video[:, k]])
            seconds[here, k], total = own[here], total + own
            log_odds = -2.5 - 0.4 * self.keenness[user] + 0.4 * (own < 3) + 0.02 * total / 60
            here &= rng.random(count) > expit(log_odds - 0.2 * self.effect * np.minimum(run, 4))
        return seconds

    def log(self):
        user = np.repeat(np.arange(USERS), SESSIONS)
        video = self.feeds(user, self.rng.uniform(0, 0.8, len(user)))
        seconds = self.watch(user, video)
        session, position = np.nonzero(~np.isnan(seconds))
        shown = video[session, position]
        columns = {"user_id": user[session], "video_id": shown, "category": shown // PER_CATEGORY}
        columns |= {"timestamp": 1_700_000_000 + session % SESSIONS * 86_400 + 60 * position}
        return pl.DataFrame(
            columns | {"watch_seconds": seconds[session, position], "duration_seconds": self.duration[shown]}
        )


def estimate_and_truth(effect, seed, folder):
    world = OtherWorld(effect, seed)
    run = addictsim.train(addictsim.audit(world.log(), folder, quiet=True), simulator="fast", quiet=True)
    user = np.tile(np.arange(USERS), 2)
    videos = {"usual": world.feeds(user, 0.4), "varied": world.feeds(user, 0.0), "clumped": world.feeds(user, 0.7)}
    keys = {"user_id": user.repeat(HORIZON), "session_id": np.arange(len(user)).repeat(HORIZON)}
    feeds = pl.concat(pl.DataFrame({"policy": name, **keys, "video_id": own.ravel()}) for name, own in videos.items())
    study = run_study(run.basis(), run.views, {"fast": run.fast()}, StudyConfig(), seed, feeds)
    truth = {
        name: np.nansum(world.watch(np.tile(user, 20), np.tile(own, (20, 1))), axis=1).mean() / 60
        for name, own in videos.items()
    }
    return study.simulators["fast"].policies, truth


def test_the_change_in_minutes_is_recovered_from_a_different_kind_of_world(tmp_path):
    policies, truth = estimate_and_truth(1.0, 0, tmp_path / "run")
    assert policies["usual"].minutes_per_session.low < truth["usual"] < policies["usual"].minutes_per_session.high
    for name, verdict in (("varied", "shorter"), ("clumped", "longer")):
        assert policies[name].verdict == verdict
        assert policies[name].minutes_per_session.change.mean == pytest.approx(truth[name] - truth["usual"], rel=0.2)
