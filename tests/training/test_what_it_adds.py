"""Reading, adapting and doing no harm, against planted truth. A random model's logits can tell sixteen titles apart."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim.evaluation.verdict import llm_sentence
from addictsim.logs.sessions import Split, session_index
from addictsim.logs.synthetic.world import World, population_of
from addictsim.simulators.features import FEATURE_NAMES
from addictsim.simulators.interface import Forecast
from addictsim.simulators.llm.readout import stimuli
from addictsim.simulators.rollout import Feeds, Sessions, in_session_order, steps, streams
from addictsim.simulators.totals import total_errors
from addictsim.training.residuals import Residuals, fit_responses

WORLD = {"users": 200, "titles": "chinese", "new_share": 1.0, "video_spread": 0.2, "carryover_spread": 0.25, "seed": 3}
HERE = {"engine": "local", "quiet": True}


@pytest.fixture(scope="module")
def defaults(tiny_model):
    return {"model": tiny_model(), "precision": "float32", "steps": 2, "lora_layers": 1, **HERE}


@pytest.fixture(scope="module")
def run(tmp_path_factory, defaults):
    run = addictsim.audit(addictsim.generate(**WORLD).log, tmp_path_factory.mktemp("adds") / "run", **HERE)
    addictsim.train(run, name="m2a", fast_members=2, fast_epochs=3, fast_text_model="none", **defaults)
    return addictsim.evaluate(run, free_views=4000, **HERE)


@pytest.fixture(scope="module")
def llm(run):
    return run.simulator("llm-m2a", run.basis())


@pytest.fixture(scope="module")
def logged(run):
    return run.basis().logged(run.views)


def test_titles_and_each_users_response_are_learned_and_reported(run, llm, logged):
    basis, traits, test = run.basis(), population_of(World(**WORLD)), logged[logged.split == Split.TEST]
    users, videos = (table[:, 0].cast(pl.Int64).to_numpy() for table in (basis.catalog.users, basis.catalog.videos))
    quality = traits.quality[videos[test.context.showing.video] % len(traits.quality)]
    assert np.polyfit(quality, llm.read(test.context.showing)[:, 0, 0], 1)[0] == pytest.approx(1, abs=0.25)
    assert np.corrcoef(llm.readout.response_ur[:, 0], traits.carryover[users])[0, 1] > 0.7
    assert not llm.readout.responses(np.array([-1, len(users)])).any()
    assert set(run.trainings["llm-m2a"].trust) == {"title", "user"}
    assert run.evaluation.simulators["llm-m2a"].free_running.totals.versus["fast"].high < 0
    sentence = llm_sentence("llm-m2a", run.trainings["llm-m2a"], run.evaluation)
    assert sentence.startswith("The LLM helped: ")
    assert sentence.endswith("kept the language model's reading of titles and each user's own response.")


def test_with_nothing_to_learn_it_is_the_fast_simulator_and_loads_no_model(own_run, defaults):
    addictsim.train(own_run, name="m2a", **defaults | {"learning_rate": 0.1})
    basis = own_run.basis()
    context, llm = basis.logged(own_run.views).context, own_run.simulator("llm-m2a", basis)
    ours, fast = llm.replay(context), own_run.fast().replay(context)
    assert llm.engine is None
    np.testing.assert_allclose([ours.watch_nk, ours.leave_nk], [fast.watch_nk, fast.leave_nk], atol=1e-6)
    assert llm_sentence("llm-m2a", own_run.trainings["llm-m2a"], None).startswith("The LLM did not help: ")


def test_what_a_title_adds_is_grip_and_not_the_users_mood(run, llm):
    """Whatever the first video's title, a view as long as it foretells is no surprise. Stepping agrees."""
    basis = run.basis()
    showing = basis.catalog.show(np.zeros(1200, int), np.arange(1200))
    sessions = Sessions(basis, llm, streams(0, np.arange(400)), np.zeros(400, int))
    played = in_session_order(steps(sessions, Feeds(showing, 3 * np.arange(400), np.full(400, 3)), leaving=False))
    assert played.forecast.watch_nk == pytest.approx(llm.replay(played.context).watch_nk, abs=2e-5)
    seen = llm.given(played.context, np.ones((1200, 2))).own_nr[1::3]
    plain = stimuli(played.context)[1::3]
    title = llm.readout.moves(llm.read(showing), llm.given(played.context, np.ones((1200, 2))).novelty_np)[::3, 0, 0]
    assert title.std() > 0.1
    assert seen - plain == pytest.approx(np.outer(title, [-0.8, 1]), abs=1e-5)  # a fifth goes to the session's level


@pytest.mark.parametrize("causal", [0, 1])
def test_a_response_to_grip_is_found_only_where_it_is_planted(logged, causal):
    """Users differ in how their own surprises persist. That is mood, unless a lucky video carries over as much."""
    rng, context = np.random.default_rng(0), logged.context
    slope, luck = rng.normal(0, 0.2, context.showing.user.max() + 1), rng.normal(0, 0.2, len(logged))
    features = context.features.copy()
    features[:, FEATURE_NAMES.index("grip")] = luck
    before = stimuli(context)[:, 0] + causal * np.roll(luck, 1) * (context.position > 0)
    missed = (0.1 + slope[context.showing.user]) * before + rng.normal(0, 1 / 3, len(logged))
    planted = replace(logged, context=replace(context, features=features), luck=luck)
    residuals = Residuals(9 * missed[:, None], np.full((len(logged), 1), 9.0), missed)
    at_the_time, response_ur = fit_responses(planted, residuals)
    assert np.polyfit(response_ur[:, 0], slope, 1)[0] == pytest.approx(1, abs=0.2)
    assert response_ur.mean(0) == pytest.approx(0, abs=0.03)
    assert response_ur[:, 1].std() / response_ur[:, 0].std() == pytest.approx(causal, abs=0.2)

    user, session = context.showing.user, session_index(context.position)
    assert not at_the_time[session == session[np.searchsorted(user, user)]].any()
    is_last = (logged.split == Split.TEST) & (session == session[np.searchsorted(user, user, "right") - 1])
    changed = fit_responses(planted, replace(residuals, score_n2=residuals.score_n2 + is_last[:, None]))
    assert changed[0] == pytest.approx(at_the_time) and changed[1] != pytest.approx(response_ur, abs=1e-3)


def test_the_error_of_session_totals_is_the_crps_of_a_known_distribution(run, logged):
    basis = run.basis()

    class Coin:
        members, plays = 1, 2

        def follow(self, _member):
            watch_k = np.isin(np.arange(len(basis.bins)), [3, 20]) / 2
            return lambda rows, _: Forecast(np.tile(watch_k, (len(rows), 1)), np.zeros((len(rows), len(watch_k))))

    first = logged[np.flatnonzero(logged.context.position == 0).repeat(20)]
    low, high = basis.bins.centres(first.context.showing.duration_seconds)[:, [3, 20]].T
    expected = (abs(low - first.consumption) + abs(high - first.consumption)) / 2 - (high - low) / 4
    assert total_errors(basis, Coin(), first, seed=0).mean() == pytest.approx(expected.mean(), rel=0.03)
