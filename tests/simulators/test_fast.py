import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import torch
from scipy.special import expit
from torch.nn import functional

from addictsim.addiction.utility import UtilityConfig
from addictsim.logs.read import ReadConfig
from addictsim.logs.sessions import SessionConfig, Split
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.world import World, play_feeds, population_of
from addictsim.simulators.config import FastConfig
from addictsim.simulators.fast import FastSimulator, fit_fast
from addictsim.simulators.features import FEATURE_NAMES, fit_basis
from addictsim.simulators.features.bins import to_absolute
from addictsim.simulators.interface import Forecast
from addictsim.simulators.linear import fit_logistic
from addictsim.simulators.rollout import Feeds, play, streams
from tests.support import read_log, score_partition


def test_the_compiled_forward_pass_matches_pytorch_and_ignores_batch_mates(fast_run):
    fast, features = fast_run.fast(), fast_run.basis().logged(fast_run.views).context.features[:500]
    found = fast.forecast(features, np.ones(500, np.int64))
    w = {name: torch.from_numpy(own if own.ndim == 1 else own[1]).double() for name, own in fast.weights.items()}
    x = ((torch.from_numpy(features) - w["centre"]) * w["scale"]).clamp(-6, 6)
    out = functional.hardswish(functional.hardswish(x @ w["w0"] + w["b0"]) @ w["w1"] + w["b1"]) @ w["w_out"]
    c = torch.from_numpy(to_absolute(fast.weights["relative"], features[:, [FEATURE_NAMES.index("full_consumption")]]))
    tilt, leave = (x @ w[name][:-1, None] + w[name][-1] for name in ("tilt", "leave"))
    leave = (
        leave + out[:, -1:] + w["leave_bins"][:-2] + w["leave_bins"][-2] * (c - 1) + w["leave_bins"][-1] * (c - 1) ** 2
    )
    assert found.watch_nk == pytest.approx(
        (out[:, :-1] + w["b_watch"] + tilt * c).softmax(1).numpy(), rel=1e-3, abs=1e-7
    )
    assert found.leave_nk == pytest.approx(leave.sigmoid().numpy(), rel=1e-3)
    assert (fast.forecast(features[77:78], np.ones(1, np.int64)).watch_nk == found.watch_nk[77]).all()


def test_test_sessions_leave_no_trace_in_the_weights(fast_run, tmp_path):
    def fitted(views):
        basis = fit_basis(views, fast_run.basis().profiles, False, fast_run.basis().utility, 0)
        return fit_fast(basis, views, FastConfig(members=2, epochs=1), 0)

    views, held_out = fast_run.views, fast_run.views["split"].to_numpy() == Split.TEST
    changed = {name: np.where(held_out, 2.5, views[name].to_numpy()) for name in ("consumption", "watch_seconds")}
    fitted(views).save(tmp_path / "fast.safetensors")
    before, after = FastSimulator.load(tmp_path / "fast.safetensors"), fitted(views.with_columns(**changed))
    assert all((before.weights[name] == values).all() for name, values in after.weights.items())


def test_the_logistic_fit_keeps_clear_effects_whole_drops_noise_and_spreads_like_its_errors():
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.normal(size=(20_000, 20)), np.ones(20_000)]).astype(np.float32)
    label = rng.random(20_000) < expit(0.5 * inputs[:, 0] - 0.3 * inputs[:, 1] - 2.5)
    floor, plain = np.append(np.full(20, 0.005), 10), sm.Logit(label, inputs.astype(float)).fit(disp=False)
    found = fit_logistic(inputs, label, np.ones((1, 20_000)), floor)[0]
    assert found[[0, 1, -1]] == pytest.approx(plain.params[[0, 1, -1]], rel=0.02)
    assert np.abs(found[2:-1]).mean() < 0.5 * np.abs(plain.params[2:-1]).mean()
    members = fit_logistic(inputs, label, rng.exponential(size=(60, 20_000)), floor)
    assert members[:, 0].std() == pytest.approx(plain.bse[0], rel=0.25)


def test_one_draw_per_session_leaves_at_the_forecast_rates(fast_run):
    basis, chances, count = fast_run.basis(), np.array([0.5, 0.1, 0.3, 1.0], np.float32), 20_000

    class Scripted:
        def follow(self, member):
            def forecast(rows, context):
                even_nk = np.ones((len(rows), len(basis.bins)), np.float32)
                return Forecast(even_nk / len(basis.bins), even_nk * chances[context.position, None])

            return forecast

    feeds = Feeds(basis.catalog.show(np.zeros(4, int), np.arange(4)), np.zeros(count, int), np.full(count, 4))
    played = play(basis, Scripted(), feeds, streams(np.arange(count)), np.zeros(count, int))
    assert np.bincount(played.views)[1:] / count == pytest.approx([0.5, 0.05, 0.135, 0.315], abs=0.012)


def fitted_to(views, profiles):
    basis = fit_basis(views, profiles, False, UtilityConfig(), 0)
    return basis, fit_fast(basis, views, FastConfig(members=4, epochs=2), 0)


@pytest.fixture(scope="module")
def reactive():
    """A world whose ranker answers the last view and whose users' mood wanders, with its views and what they fit."""
    mood = {"mood_spread": 0.25, "mood_persistence": 0.8, "mood_stay": 3.0, "rank_by_history": 1.0}
    world = World(users=700, videos=60, carryover=0.1, repeat_watch=0, repeat_stay=0, seed=1, **mood)
    log = read_log(generate_log(world), ReadConfig())
    views = score_partition(log.views.with_columns(click_score=0.5), SessionConfig(), UtilityConfig())
    return world, views, *fitted_to(views, log.profiles)


def test_a_gripping_feed_gains_what_it_causes_though_the_ranker_follows_a_wandering_mood(reactive):
    world, _, basis, fast = reactive
    catalog = basis.catalog
    rng, sessions, length = np.random.default_rng(0), np.arange(8000), 60
    users, codes = rng.choice(catalog.users["user_id"], len(sessions)), catalog.video_codes(list(map(str, range(60))))

    def simulated_and_true(pool):
        videos = rng.choice(pool, (len(sessions), length))
        showing = catalog.show(catalog.user_codes(users).repeat(length), codes[videos.ravel()])
        feeds = Feeds(showing, length * sessions, np.full(len(sessions), length))
        played, true = play(basis, fast, feeds, streams(sessions), sessions % 4), play_feeds(world, users, videos)
        return np.array([[played.minutes.sum(), true.watch_seconds_sk.sum()], [played.views.sum(), true.views.sum()]])

    by_quality = np.argsort(population_of(world).quality)
    minutes, watched = simulated_and_true(by_quality[-15:]) / simulated_and_true(by_quality[:15])
    for simulated, true in (minutes, minutes / watched):
        assert simulated - 1 == pytest.approx(true - 1, rel=0.25) and true > 1.8


def test_members_span_the_carryover_where_the_log_cannot_measure_it(reactive, fast_run):
    def carryovers(views, basis, fast):
        context = basis.logged(views).context[:3000]
        lucky = context.features + 0.2 * np.isin(FEATURE_NAMES, ["last_grip", "grip_stock"])
        centres_nk = basis.bins.centres(context.showing.duration_seconds)

        def mean(features, member):
            return (fast.forecast(features, np.full(len(context), member)).watch_nk * centres_nk).sum(1).mean()

        return np.array([mean(lucky, member) - mean(context.features, member) for member in range(4)]) / 0.2

    assert carryovers(*reactive[1:]) == pytest.approx(0.1, abs=0.08)
    row = pl.int_range(pl.len(), dtype=pl.Int32)
    seen_once = fast_run.views.with_columns(video=row, video_id=row.cast(pl.String))
    unknown = carryovers(seen_once, *fitted_to(seen_once, fast_run.basis().profiles))
    assert unknown.min() < -0.1 and unknown.max() > 0.1
