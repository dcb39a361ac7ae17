"""examples/train_ranker.py, in a short form."""

import shutil

import numpy as np
import pytest

import addictsim
from addictsim.logs.synthetic import play_feeds
from addictsim.simulators.own import OwnSimulator
from addictsim.studies import StudyConfig
from addictsim.studies.feeds import export_feeds
from examples import train_ranker


def test_ppo_learns_to_hold_users_and_the_study_says_by_how_much(planted, tmp_path):
    run = addictsim.Run(shutil.copytree(planted.run.path, tmp_path / "run"))
    found = train_ranker.compare_rankers(run, planted.world, steps=8000, samples=1, sessions=300)
    minutes = found.filter(outcome="minutes_per_session", reward="minutes").row(0, named=True)
    assert minutes["low"] < minutes["true"] < minutes["high"] and min(minutes["true"], minutes["change"]) > 0.5
    assert "tradeoff" in run.summary()


def test_the_examples_truth_is_the_generators(planted):
    model = train_ranker.TrueUsers(planted.world)
    truth = {"true": OwnSimulator.fitted("true", model, planted.basis.catalog, planted.views, leaving=True)}
    study = planted.study(simulators=truth, policies=("logged",), horizon=100, samples=16)
    feeds = export_feeds(planted.basis, planted.views, StudyConfig(horizon=100), 0)
    users, videos = feeds["user_id"].to_numpy()[::100], feeds["video_id"].to_numpy().reshape(-1, 100)
    seconds = play_feeds(planted.world, np.tile(users, 16), np.tile(videos, (16, 1))).watch_seconds_sk.sum(1)
    minutes = study.simulators["true"].policies["logged"].minutes_per_session
    assert minutes.mean == pytest.approx(seconds.mean() / 60, rel=0.05)
