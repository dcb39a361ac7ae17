from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from addictsim.addiction import UNKNOWN
from addictsim.basics import no_progress
from addictsim.evaluation.scoring import HeldOut, score_all
from addictsim.logs.sessions import Split
from addictsim.simulators.baselines import overall_quantiles, user_quantiles
from addictsim.simulators.features import FEATURE_NAMES


@pytest.fixture(scope="module")
def held_out(fast_run):
    return HeldOut.choose(fast_run.basis(), fast_run.views, 10**6, 50, 0)


def parts_of(test, **forecasts):
    forecasts["median"] = test.predict(lambda context: overall_quantiles(test.logged, context))
    return {name: scores.parts for name, scores in score_all(test, forecasts, {}).simulators.items()}


def test_a_new_user_has_no_habits_and_no_part_in_a_videos(held_out):
    views, basis = held_out.views, held_out.basis
    again = pl.col.split.min().over("user", "video") == Split.TRAIN
    user, video = views.filter(again, split=Split.TEST).select("user", "video").row(0)
    rows = np.flatnonzero((views["user"] == user) & (views["split"] == Split.TEST))
    earlier = (pl.col.user == user) & (pl.col.video == video) & (pl.col.split == Split.TRAIN)
    both = views, views.with_columns(pl.col.consumption + 0.1 * earlier)
    hidden = [basis.of_new_users(own, rows).context for own in both]
    assert (hidden[0].showing.user == UNKNOWN).all()
    assert not hidden[0].features[:, np.char.startswith(FEATURE_NAMES, "user_")].any()
    known = [basis.logged(own).context[rows] for own in both]
    column = FEATURE_NAMES.index("video_consumption")
    leak, usual = (np.abs(a.features - b.features)[:, column].max() for a, b in (hidden, known))
    assert leak < usual / 10  # the view still counts in everyone's mean for its duration


def test_new_users_are_scored_against_the_same_sessions_as_known_ones(held_out, fast_run):
    own = held_out.predict(lambda context: user_quantiles(held_out.logged, context))
    parts = parts_of(held_out, fast=held_out.forecast(fast_run.fast(), no_progress), own=own)
    new, known = parts["fast"]["new_users"], parts["fast"]["known_users"]
    assert (new.users, new.views) == (known.users, known.views) and new.users == 40
    assert new.versus_known["crps"].mean == pytest.approx(new.crps - known.crps) and new.crps > known.crps
    assert new.versus["median"]["crps"].high < 0
    assert parts["own"]["new_users"].crps == parts["median"]["new_users"].crps != parts["own"]["known_users"].crps


def test_parts_of_few_users_are_left_out_with_what_would_give_them_away(held_out):
    user = held_out.logged.context.showing.user[held_out.rows]
    assert "new_videos" not in (parts := parts_of(held_out)["median"]) and "known_videos" in parts
    assert parts_of(replace(held_out, rows=held_out.rows[user < 15]))["median"] == {}

    basis, video = replace(held_out.basis), held_out.logged.context.showing.video[held_out.rows[0]]
    vars(basis)["popularity"] = held_out.basis.popularity * (np.arange(len(basis.catalog.videos)) != video)
    assert parts_of(replace(held_out, basis=basis))["median"].keys() == {"known_users", "new_users"}
