"""A researcher's own simulator, predictions and live policies."""

import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import addictsim
from addictsim.basics import InputError
from addictsim.logs.sessions import Split
from addictsim.simulators.own import OwnSimulator, logged_table
from addictsim.studies.environment import OBSERVATION_NAMES

SAME = OBSERVATION_NAMES.index("same_category")


class HalfWatched:
    """Watches half of a video, plus a second for each earlier view, and leaves after the third."""

    def __init__(self):
        self.calls = []

    def fit(self, views):
        self.training = views

    def watch(self, views, history):
        self.calls.append((views, history))
        return views["duration_seconds"] / 2 + views["position"]

    def leave(self, views, history):
        return views["position"] >= 2


def own(planted, model):
    return {"mine": OwnSimulator.fitted("mine", model, planted.basis.catalog, planted.views, leaving=True)}


@pytest.fixture(scope="module")
def scored(fast_run, tmp_path_factory):
    """One model scored twice: through the protocol, and as a file of its predictions."""
    folder, model = tmp_path_factory.mktemp("own"), HalfWatched()
    run = addictsim.evaluate(shutil.copytree(fast_run.path, folder / "run"), export_views=folder / "v.csv", quiet=True)
    assert run.evaluation is None
    exported = pl.read_csv(folder / "v.csv")
    table = exported.with_columns(predicted_seconds=pl.col.duration_seconds / 2 + pl.col.position)
    table.reverse().write_csv(folder / "p.csv")
    addictsim.evaluate(run, folder / "p.csv", simulators={"half": model}, quiet=True)
    return SimpleNamespace(run=run, model=model, exported=exported, table=table.filter("held_out"))


def test_a_model_and_its_table_get_the_errors_that_they_have(scored):
    found, test = scored.run.evaluation.simulators, scored.run.views.filter(split=Split.TEST)
    error = (np.log10(1 + test["duration_seconds"] / 2 + test["position"]) - test["consumption"]).abs().mean()
    for name in ("half", "own"):
        assert [found[name].video_mae, found[name].crps] == pytest.approx([error, error])
        assert found[name].versus["fast"]["video_mae"].mean == pytest.approx(error - found["fast"].video_mae)
        assert f"The {name} simulator's held-out video MAE is {error:.3f}" in scored.run.summary()
    assert "half less fast" in scored.run.page()


def test_no_held_out_outcome_is_shown_before_it_is_predicted(scored):
    views = scored.run.views
    assert scored.model.training["watch_seconds"].equals(views.filter(pl.col.split != Split.TEST)["watch_seconds"])
    hidden = scored.exported.filter("held_out")
    known = {column.name for column in hidden if column.count()} - {"category", "previous_category"}
    assert known == {"session", "position", "user_id", "video_id", "duration_seconds", "held_out"}
    for asked, history in scored.model.calls:
        assert "watch_seconds" not in asked.columns and asked["session"].is_unique().all()
        assert history.join(asked, on="session").filter(pl.col.position >= pl.col.position_right).is_empty()


def test_a_replay_shows_the_history_that_fit_would_have_seen(scored):
    logged = logged_table(scored.run.views.filter(split=Split.TEST))
    replayed = scored.model.calls[: logged["position"].max() + 1]
    asked = pl.concat(views for views, _ in replayed).sort("session", "position")
    assert_frame_equal(asked, logged.select(asked.columns), abs_tol=1e-2)
    views, history = replayed[3]
    earlier = logged.filter(pl.col.session.is_in(views["session"].implode()), pl.col.position < 3)
    assert_frame_equal(history, earlier.select(history.columns), abs_tol=1e-2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t[1:], "lack 1 of the"),
        (lambda t: pl.concat([t, t[:1]]), "give a view twice"),
        (lambda t: t.drop("position"), "lack position"),
        (lambda t: t.with_columns(pl.col.session + 500), "match no view"),
        (lambda t: t.with_columns(pl.col.video_id.reverse()), "match no view"),
        (lambda t: t.with_columns(predicted_seconds=-1), "from 0 to 86,400"),
        (lambda t: t.with_columns(predicted_seconds=pl.lit("long")), "plain number"),
        (lambda t: t.with_columns(simulator=pl.lit("fast")), "kept for one of"),
        (lambda t: t.with_columns(simulator=pl.lit("ann@example.org")), "shown in the report"),
    ],
)
def test_wrong_predictions_are_refused_and_change_nothing(scored, change, message):
    with pytest.raises(InputError, match=message):
        addictsim.evaluate(scored.run, change(scored.table), quiet=True)
    assert "half" in scored.run.evaluation.simulators


def test_a_study_plays_a_model_exactly_and_speaks_of_it(own_run):
    run = addictsim.whatif(own_run, policies="limit:0.2", simulators={"mine": HalfWatched()}, samples=1, quiet=True)
    mine = run.study.simulators["mine"]
    assert mine.policies["logged"].views_per_session.mean == 3
    assert mine.policies["limit:0.2"].minutes_per_session.mean == pytest.approx(0.2, abs=0.005)
    for words in ("the mine simulator misses", "by the mine simulator", "By the fast simulator"):
        assert words in run.summary(details=True)
    assert "Latest study by the mine simulator" in str(run) and "the mine simulator misses" in str(run)


def test_the_environment_plays_a_model_across_episodes(planted):
    envs = planted.run.environment(2, simulator=HalfWatched(), reward="minutes")
    _, info = envs.reset(seed=0)
    for position in (0, 1, 2, None, 0, 1):
        seconds = planted.basis.catalog.videos["duration_seconds"].to_numpy()[info["video"][:, 0]]
        _, reward, left, _, info = envs.step(np.zeros(2, int))
        assert 60 * reward == pytest.approx(0 * seconds if position is None else seconds / 2 + position)
        assert left.all() == (position == 2)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"leave": None}, "no method leave"),
        ({"watch": lambda views: 1}, "watch.* raised TypeError.*1 positional argument"),
        ({"watch": lambda views, _: views["watch_seconds"]}, "ColumnNotFoundError at line .* of test_own.py"),
        ({"watch": lambda views, _: {}[views["user_id"][0]]}, r"KeyError .*: \(a user\)$"),
        ({"watch": lambda views, _: None}, "returned nothing"),
        ({"watch": lambda views, _: 10.0}, r"shape \(\)"),
        ({"watch": lambda views, _: views["category"]}, "no array of numbers"),
        ({"watch": lambda views, _: views["previous_seconds"]}, "NaN, null"),
        ({"watch": lambda views, _: -views["duration_seconds"]}, "return seconds, from 0"),
        ({"leave": lambda views, _: np.full((len(views), 2), 0.5)}, "one chance of leaving"),
        ({"leave": lambda views, _: views["watch_seconds"]}, "not logits"),
        ({"fit": lambda views: 1 / 0}, "fit.* raised ZeroDivisionError"),
    ],
)
def test_a_wrong_model_gets_its_cause_in_one_line(planted, methods, message):
    model = SimpleNamespace(**{"watch": HalfWatched().watch, "leave": HalfWatched().leave} | methods)
    with pytest.raises(InputError, match=message) as caught:
        planted.study(simulators=own(planted, model), policies=("logged",), sessions=30)
    assert "\n" not in str(caught.value)


def test_live_policies_choose_by_the_session_so_far(planted):
    def repeat_by_ids(views, history):
        last = history.unique("session", keep="last").select("session", last="category")
        views = views.join(last, on="session", how="left", maintain_order="left")
        assert views["last"].equals(views["previous_category"])
        return (views["category"] == views["last"]).fill_null(False)

    custom = {
        "as it is": addictsim.Agent(lambda observations: np.zeros(len(observations), int)),
        "repeat": addictsim.Agent(lambda observations: observations[..., SAME].argmax(1)),
        "by ids": addictsim.LiveRanker(repeat_by_ids),
    }
    found = planted.study(custom=custom, sessions=200, group="age>=18").simulators["fast"].policies
    assert list(found) == ["logged", *custom] and found["as it is"].verdict == "unchanged"
    assert found["repeat"].minutes_per_session == found["by ids"].minutes_per_session
    assert (
        found["repeat"].views_per_session.change.mean > 2 and found["repeat"].groups["age>=18"].repeat_share.mean > 0.7
    )
    assert found["repeat"].groups["age: under 18"].minutes_per_session.change.mean == 0


def test_a_live_policy_shows_each_candidate_once(planted):
    model, last = HalfWatched(), addictsim.Agent(lambda observations: np.full(len(observations), 9))
    planted.study(custom={"last": last}, simulators=own(planted, model), sessions=5, horizon=30, leaving=False)
    logged, live = (pl.concat(views for views, _ in model.calls[k : k + 30]) for k in (0, 30))
    assert not logged["video_id"].equals(live["video_id"])
    assert logged.sort("session", "video_id")["video_id"].equals(live.sort("session", "video_id")["video_id"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"custom": {"mine": addictsim.Agent(lambda o: o[:, 0].argmax())}}, "one action for each"),
        ({"custom": {"mine": addictsim.Agent(lambda o: np.full(len(o), 10))}}, "whole number below 10"),
        ({"custom": {"mine": addictsim.LiveRanker(lambda v, h: v)}}, "one score for each"),
        ({"custom": {"mine": addictsim.Agent(len)}, "baseline": "mine"}, "cannot be one"),
    ],
)
def test_a_wrong_live_policy_gets_its_cause(planted, settings, message):
    with pytest.raises(InputError, match=message):
        planted.study(sessions=30, **settings)
