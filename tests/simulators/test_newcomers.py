import pickle

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim.addiction.utility import UtilityConfig
from addictsim.logs.sessions import Split
from addictsim.simulators.config import FastConfig
from addictsim.simulators.fast import fit_fast
from addictsim.simulators.features import fit_basis
from addictsim.simulators.newcomers import welcome
from addictsim.studies import StudyConfig
from addictsim.studies.study import compare_sessions

NEW_VIDEOS = pl.DataFrame({"video_id": ["x", "y", "z"], "duration_seconds": [20, 21, 20]})


def fitted_to(views, profiles):
    views = views.with_columns(
        user=pl.col.user_id.rank("dense").cast(pl.Int32) - 1, video=pl.col.video_id.rank("dense").cast(pl.Int32) - 1
    ).sort("user", maintain_order=True)
    profiles = profiles.join(views.select("user_id").unique(), on="user_id").sort("user_id")
    basis = fit_basis(views, profiles, views["own_score"][0], UtilityConfig(), 0)
    return basis, fit_fast(basis, views, FastConfig(members=2, epochs=3), 0)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A run, a basis and simulator that lack a third of its users, and those users."""
    log = addictsim.generate(users=300, videos=300, seed=2).log
    run = addictsim.audit(log, tmp_path_factory.mktemp("newcomers") / "run", quiet=True)
    outside = run.sample_profiles["user_id"][::3].to_list()
    return run, *fitted_to(run.sample.filter(~pl.col.user_id.is_in(outside)), run.sample_profiles), outside


def shown(basis, views):
    catalog = basis.catalog
    codes = {"user": catalog.user_codes(views["user_id"]), "video": catalog.video_codes(views["video_id"])}
    return catalog.logged(views.with_columns(**codes))


def errors(basis, simulator, views):
    """Of the median C, and of the NFM's score."""
    showing, consumption = shown(basis, views), views["consumption"].to_numpy()
    watch_nk = simulator.replay(basis.replayed(views, showing, basis.habits.describe(showing)).context).watch_nk
    median = basis.bins.invert(watch_nk, np.array([0.5]), showing.duration_seconds)[1][:, 0]
    click = views["click_score" if views["own_score"][0] else "click"].to_numpy()
    return np.array([np.abs(median - consumption).mean(), ((basis.clicks.score(showing) - click) ** 2).mean()])


def test_a_welcomed_user_is_simulated_as_well_as_a_sampled_one(world):
    run, basis, simulator, outside = world
    test = run.history(outside).filter(pl.col.split == Split.TEST)
    sampled = errors(*fitted_to(run.sample, run.sample_profiles), test)
    welcomed = errors(welcome(basis, run.profiles(outside), None, run.history(outside)), simulator, test)
    unknown = errors(basis, simulator, test)
    assert (welcomed < 1.01 * sampled).all()
    assert (unknown - welcomed > 0.7 * (unknown - sampled)).all() and (unknown > 1.01 * welcomed).all()


def test_test_rows_are_not_used(world):
    run, basis, _, outside = world
    history, held_out = run.history(outside), pl.col.split == Split.TEST
    changed = history.with_columns(consumption=pl.col.consumption + held_out, click=pl.col.click ^ held_out)
    one, other = (welcome(basis, None, None, own) for own in (history, changed))
    showing = shown(one, history)
    assert (one.habits.describe(showing) == other.habits.describe(showing)).all()
    assert (one.clicks.score(showing) == other.clicks.score(showing)).all()


def compared(basis, simulator, users, videos):
    codes = basis.catalog.user_codes(users), [basis.catalog.video_codes(videos)] * len(users)
    return compare_sessions(basis, simulator, *codes, StudyConfig(policies=("nfm", "calibrated"), samples=2), 0)


def test_what_was_known_or_unknown_stays_as_it_was(world):
    run, basis, simulator, outside = world
    everyone = run.sample_profiles["user_id"].to_list()
    known = basis.catalog.videos.head(3).with_columns(duration_seconds=1.0)
    wider = welcome(
        basis, run.profiles(everyone), pl.concat([known, NEW_VIDEOS], how="diagonal_relaxed"), run.history(everyone)
    )
    users, videos = [*basis.catalog.users["user_id"][:5], "nobody"], [*basis.catalog.videos["video_id"][:9], "nothing"]
    assert compared(wider, simulator, users, videos) == compared(basis, simulator, users, videos)
    assert len(wider.catalog.users) == len(wider.profiles) == len(wider.coefficients) - 1 == len(everyone)
    assert (wider.coefficients[wider.catalog.user_codes(outside)] == basis.coefficients[-1]).all()
    assert welcome(basis, basis.profiles, known, None) is basis


def test_a_newcomer_does_not_depend_on_who_else_is_welcomed(world):
    run, basis, simulator, outside = world
    users, videos = outside[-2:], ["z", "y", *basis.catalog.videos["video_id"][:4]]
    alone = welcome(basis, run.profiles(users), NEW_VIDEOS[1:].reverse(), run.history(users))
    together = welcome(basis, run.profiles(outside), NEW_VIDEOS, run.history(outside))
    in_turns = welcome(basis, None, NEW_VIDEOS, run.history(outside[:9]))
    in_turns = welcome(in_turns, run.profiles(outside), None, run.history(outside))
    expected = compared(alone, simulator, users, videos)
    for wider in (together, in_turns, pickle.loads(pickle.dumps(together))):
        assert compared(wider, simulator, users, videos) == expected


def test_given_features_reach_the_simulator(world):
    _, basis, _, _ = world
    category = basis.catalog.categories[2]
    videos = NEW_VIDEOS.with_columns(category=pl.Series([category, "never seen", None]))
    wider = welcome(basis, pl.DataFrame({"user_id": [7, 8], "age": [12, None], "shoe": [1, 2]}), videos, None)
    showing = wider.catalog.show(wider.catalog.user_codes(["7", "8", "9"]), wider.catalog.video_codes(["x", "y", "z"]))
    assert showing.category.tolist() == [2, -1, -1] and showing.duration_seconds.tolist() == [20, 21, 20]
    assert wider._ages[showing.user, 0].tolist() == [1, 0, 0] and len(set(showing.surface)) == 1


@pytest.mark.parametrize(
    ("users", "videos", "message"),
    [
        ({"age": [3]}, None, "user_id is missing"),
        ({"user_id": ["a"], "age": ["old"]}, None, "age is not a number"),
        (None, {"video_id": ["x"], "duration_seconds": [0]}, "duration_seconds"),
        (None, {"video_id": ["x"], "duration_seconds": [float("nan")]}, "duration_seconds"),
    ],
)
def test_bad_features_are_refused(world, users, videos, message):
    with pytest.raises(addictsim.InputError, match=message):
        welcome(world[1], pl.DataFrame(users), pl.DataFrame(videos), None)
