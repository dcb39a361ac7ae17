"""The carry-over test against planted truth."""

import numpy as np
import polars as pl
import pytest

from addictsim.addiction.carryover import Carryover, measure_carryover
from addictsim.addiction.grouping import Levels
from addictsim.addiction.utility import UtilityConfig
from addictsim.logs.config import ReadConfig
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.synthetic import generate_log
from addictsim.logs.world import World
from tests.support import read_log, score_partition

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CONFOUNDED = {"user_spread": 0.3, "mood_spread": 0.2, "drift": -0.08, "clumping": 0.8, "leave_after_skip": 1.0}


def log_of(**settings):
    return generate_log(World(**{"users": 660, "carryover": 0.0} | settings))


def measure(log, groups=None, **options):
    if "user" not in log.columns:
        log = log.with_columns(user=pl.col.user_id.cast(pl.Int32), video=pl.col.video_id.cast(pl.Int32))
    views = score_partition(log.with_columns(click_score=0.5), SessionConfig(), UtilityConfig())
    levels = {}
    for attribute, labels in (groups or {}).items():
        names = sorted(set(labels) - {None})
        levels[attribute] = Levels(np.array([names.index(label) if label else -1 for label in labels]), names)
    return measure_carryover(views, levels, 0, **options)


def covers(finding, truth):
    return finding.low <= truth <= finding.high


def grid_log(consumption_sk, video_sk=None):
    """A log built without the product's generator: sessions of equal length, five to a user."""
    session, position = np.indices(consumption_sk.shape).reshape(2, -1)
    watch_seconds = 10 ** consumption_sk.clip(0, 3) - 1
    video_sk = np.random.default_rng(0).integers(0, 300, consumption_sk.shape) if video_sk is None else video_sk
    return pl.DataFrame(
        {
            "user_id": session // 5,
            "video_id": video_sk.ravel(),
            "timestamp": pl.Series(session * 10**12 + position * 10**7).cast(pl.Datetime("us", "UTC")),
            "watch_seconds": watch_seconds.ravel(),
        }
    ).with_columns(duration_seconds=pl.lit(None, pl.Float64))


def noise(sessions=3000, views=25):
    return 0.2 * np.random.default_rng(1).standard_t(5, (sessions, views))


@pytest.mark.parametrize(
    ("truth", "verdict"), [(0, "none detected"), (0.05, "reinforcing"), (-0.05, "satiating"), (0.3, "reinforcing")]
)
def test_the_planted_effect_is_found_among_confounds(truth, verdict):
    found = measure(log_of(carryover=truth, **CONFOUNDED))
    assert found.verdict == verdict
    assert covers(found, truth)
    assert found.high - found.low < 0.03
    assert found.power > 0.99
    assert covers(found.long_memory, 0)


def test_standard_errors_match_the_spread_between_logs():
    results = [measure(log_of(users=60, videos=100, seed=seed, **CONFOUNDED)) for seed in range(60)]
    assert sum(covers(found, 0) for found in results) >= 54
    margin = np.mean([found.high - found.low for found in results]) / 2
    assert 1.5 < margin / np.std([found.effect for found in results]) < 2.8


def test_sessions_with_their_own_slopes_and_blocks_of_good_videos_raise_no_alarm():
    rng = np.random.default_rng(0)
    video_sk = np.repeat(rng.integers(0, 30, (3000, 5)), 5, axis=1) * 10 + rng.integers(0, 10, (3000, 25))
    drift_sk = rng.normal(0, 0.015, (3000, 1)) * np.arange(-12, 13)
    assert measure(grid_log(1 + video_sk / 400 + drift_sk + noise(), video_sk)).verdict == "none detected"


def test_a_surface_with_its_own_watch_times_raises_no_alarm():
    second_sk = np.repeat(np.random.default_rng(0).random((3000, 5)) < 0.3, 5, axis=1)
    log = grid_log(1.5 - 0.7 * second_sk + noise())
    assert measure(log).verdict == "reinforcing"
    assert measure(log.with_columns(surface=second_sk.ravel().astype(str))).verdict == "none detected"


def test_a_feed_that_reacts_to_the_last_view_does_not_hide_the_effect():
    residual_sk = noise()
    for k in range(1, 25):
        residual_sk[:, k] += 0.15 * residual_sk[:, k - 1]
    reaction_sk = np.roll(residual_sk, 1, axis=1) + np.random.default_rng(2).normal(0, 0.3, residual_sk.shape)
    video_sk = (100 + 100 * reaction_sk).clip(0, 200).astype(int)
    assert measure(grid_log(1.3 + residual_sk, video_sk)).effect == pytest.approx(0.15, abs=0.025)


def test_a_long_memory_stock_is_found():
    residual_sk, stock = noise(views=32), 0
    for k in range(32):
        residual_sk[:, k] += 0.04 * stock
        stock = 0.9 * stock + residual_sk[:, k]
    found = measure(grid_log(1.3 + residual_sk)).long_memory
    assert found.verdict == "reinforcing"
    assert covers(found, 0.04)


@pytest.mark.parametrize("truth", [0, 0.1])
@pytest.mark.parametrize(
    "settings",
    [{"videos": 100_000, "clumping": 0.9}, {"views_per_timestamp": 4, "shuffled": True}, {"session_views": 2.5}],
)
def test_a_hard_log_gives_the_right_verdict_or_none(settings, truth):
    results = [measure(log_of(carryover=truth, users=300, seed=seed, **settings)) for seed in range(10)]
    assert sum(found.verdict in ("inconclusive", "reinforcing" if truth else "none detected") for found in results) >= 9
    assert sum(covers(found, truth) for found in results) >= 8


def test_videos_that_nobody_else_saw_rule_nothing_out():
    found = measure(log_of(users=100, clumping=0.9).with_columns(video_id=pl.int_range(pl.len())))
    assert (found.verdict, found.low, found.high) == ("inconclusive", -1, 1)
    assert "no other user saw" in found.reason


def test_ties_in_their_true_order_cost_nothing():
    log = log_of(carryover=0.1)
    by_minute = log.with_columns(pl.col.timestamp.dt.truncate("1m"))
    for tied in (by_minute, log_of(carryover=0.1, views_per_timestamp=5)):
        assert measure(tied).high == pytest.approx(measure(log).high, abs=0.002)


def test_an_order_that_depends_on_watch_time_is_not_believed():
    by_minute = log_of(shuffled=True).with_columns(pl.col.timestamp.dt.truncate("1m"))
    for log in (by_minute, log_of(views_per_timestamp=3).sort("watch_seconds")):
        found = measure(log)
        assert (found.verdict, found.leaving.short_memory.verdict) == ("inconclusive", "inconclusive")
        assert "depends on watch time" in found.reason
        assert covers(found, 0)


def test_a_sample_of_the_feed_widens_the_interval():
    log = log_of(carryover=0.1, session_views=50)
    thinned = log.filter(np.random.default_rng(0).random(len(log)) < 0.3)
    found = measure(thinned)
    assert found.effect < 0.05
    assert covers(found, 0.1)
    assert measure(thinned, sampled_feed=True).verdict == "inconclusive"


def test_groups_get_their_own_effects_and_small_ones_are_withheld():
    log = log_of(users=1500, minor_carryover=0.15)
    age = np.where(log.unique("user_id").sort("user_id")["age"] < 18, "minor", "adult").astype(object)
    age[:19], age[19:40] = "few", None
    adults, minors = measure(log, {"age": age}).groups
    assert [(g.group, g.verdict) for g in (adults, minors)] == [("adult", "none detected"), ("minor", "reinforcing")]
    assert covers(minors, 0.15)
    among_more = measure(log, {"age": age, "other": (np.arange(1500) % 10).astype(str)}).groups[1]
    assert among_more.low < minors.low < minors.high < among_more.high


@pytest.mark.parametrize(("pull", "verdict"), [(0, "none detected"), (0.2, "stays longer"), (-0.2, "leaves sooner")])
def test_leaving_is_not_confused_with_who_the_user_is(pull, verdict):
    leaving = measure(log_of(stock_stay=pull, leave_after_skip=0, repeat_stay=0, user_spread=0.3)).leaving
    assert leaving.short_memory.verdict == leaving.long_memory.verdict == verdict


@pytest.mark.parametrize("truth", [0, 0.15])
def test_random_videos_tell_carryover_from_a_wandering_mood(truth):
    found = measure(log_of(carryover=truth, mood_spread=0.25, mood_persistence=0.7, randomised_share=0.5))
    assert found.low > truth + 0.03
    assert covers(found.instrumented, truth)
    assert not found.instrumented.weak
    assert "Randomised videos give a different effect" in found.reason


@pytest.mark.parametrize(
    "log",
    [
        lambda: log_of(users=1),
        lambda: log_of(users=5),
        lambda: log_of(users=30).with_columns(watch_seconds=9.0),
        lambda: log_of(users=30).with_columns(watch_seconds=pl.col.user_id + 1.0),
        lambda: log_of(users=30).with_columns(watch_seconds=pl.col.duration_seconds),
        lambda: log_of(users=30).with_columns(pl.col.timestamp.first()),
        lambda: grid_log(1 + noise(500, 1)),
        lambda: grid_log(1 + noise(500, 3)),
        lambda: grid_log(1 + noise(1, 1_000_000)),
    ],
)
def test_a_log_that_cannot_bear_the_question_is_inconclusive(log):
    found = measure(log().with_columns(randomised=True), {"all": np.full(100, "everyone")})
    assert found.verdict == "inconclusive"
    assert Carryover.model_validate_json(found.model_dump_json()) == found


def test_tiny_odd_logs_never_break_it():
    rng = np.random.default_rng(0)
    for seed in range(150):
        sizes = {name: int(rng.integers(1, 25)) for name in ("users", "videos", "views_per_timestamp", "categories")}
        log = log_of(**sizes, session_views=rng.uniform(1.1, 8), sessions_per_user=1.5, randomised_share=0.3, seed=seed)
        found = measure(log.with_columns(pl.col.watch_seconds.clip(upper_bound=rng.choice([0.5, 5, 500]))))
        assert found.effect is None or -1 <= found.low <= found.effect <= found.high <= 1
        assert Carryover.model_validate_json(found.model_dump_json()) == found


def test_the_public_logs_are_too_thin_and_say_why(shared_data):
    columns = {"timestamp": "time_ms:ms", "watch_seconds": "playing_time:ms", "duration_seconds": "duration_ms:ms"}
    segmm = measure(read_log(str(shared_data / "segmm"), ReadConfig(columns=columns)).views)
    kuairand = measure(read_log(str(shared_data / "kuairand-pure"), ReadConfig()).views)
    assert segmm.verdict == kuairand.verdict == "inconclusive"
    assert "no other user saw" in segmm.reason
    assert "sample of the feed" in kuairand.reason
