"""The carry-over test against planted truth. Unless a test says otherwise, users' moods wander."""

import json

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim.addiction.carryover import Carryover, Measured
from addictsim.addiction.groups import Levels
from addictsim.basics import InputError
from addictsim.logs.read import ReadConfig
from addictsim.logs.sessions import SessionConfig, with_sessions
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.world import World, play_feeds, population_of
from tests.support import read_log

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CONFOUNDED = {"user_spread": 0.3, "drift": -0.08, "clumping": 0.8, "video_spread": 0.2, "leave_after_skip": 1.0}
CONFOUNDED |= {"rank_by_history": 0.5, "rank_by_taste": 1.0}


def world_of(**settings):
    return World(**{"users": 1000, "carryover": 0.0, "mood_spread": 0.15, "mood_persistence": 0.8} | settings)


def log_of(**settings):
    return generate_log(world_of(**settings))


def measured(log, groups=None, **options):
    if "user" not in log.columns:
        log = log.with_columns(user=pl.col.user_id.cast(pl.Int32), video=pl.col.video_id.cast(pl.Int32))
    levels = {}
    for attribute, labels in (groups or {}).items():
        names = sorted(set(labels) - {None})
        levels[attribute] = Levels(np.array([names.index(label) if label else -1 for label in labels]), names)
    return Measured.of(with_sessions(log, SessionConfig()), levels, **options)


def measure(log, groups=None, **options):
    return measured(log, groups, **options).carryover


def covers(finding, truth):
    return finding.low <= truth <= finding.high


def failed(found):
    return [check.name for check in found.checks if check.passed is False]


def other_log(stock_effect=0.0, knows_level=0.0, clumping=0.0, videos=400, sessions=7000, views=20):
    """A log that owes nothing to the product's generator: five sessions a user, no durations, a ranker that reacts."""
    rng, user = np.random.default_rng(0), np.arange(sessions) // 5
    quality, level = np.linspace(-0.3, 0.3, videos), rng.normal(0, 0.2, user[-1] + 1)[user]
    (mood, grade), stock, last = rng.normal(0, [[0.15], [1]], (2, sessions)), 0, 0
    video_ks, consumption_ks = np.zeros((views, sessions), int), np.zeros((views, sessions))
    for k in range(views):
        grade = clumping * grade + (1 - clumping**2) ** 0.5 * rng.normal(size=sessions)
        video_ks[k] = (videos - 1) / (1 + np.exp(-grade - 0.5 * np.sign(last) - knows_level * level))
        mood = 0.8 * mood + rng.normal(0, 0.09, sessions)
        unusual = quality[video_ks[k]] + stock_effect * stock + 0.2 * rng.standard_t(5, sessions)
        stock, last = 0.9 * stock + unusual, level + mood + unusual
        consumption_ks[k] = (1.3 + last).clip(0, 3)
    position, session = np.indices(video_ks.shape).reshape(2, -1)
    return pl.DataFrame(
        {
            "user_id": user[session],
            "video_id": video_ks.ravel(),
            "timestamp": pl.Series(session * 10**12 + position * 10**7).cast(pl.Datetime("us", "UTC")),
            "watch_seconds": 10 ** consumption_ks.ravel() - 1,
        }
    ).with_columns(duration_seconds=pl.lit(None, pl.Float64))


@pytest.mark.parametrize(
    ("truth", "verdict"), [(0, "none detected"), (0.05, "reinforcing"), (-0.05, "satiating"), (0.3, "reinforcing")]
)
def test_the_planted_effect_is_found_among_confounds(truth, verdict):
    found = measure(log_of(carryover=truth, users=1600, **CONFOUNDED))
    assert (found.verdict, failed(found)) == (verdict, [])
    assert covers(found, truth)
    assert covers(found.long_memory, 0)
    assert found.persistence.low > truth + 0.05
    assert covers(found.causal_share, truth / found.persistence.mean)


def test_intervals_match_the_spread_between_logs():
    results = [measure(log_of(users=100, videos=150, seed=seed, **CONFOUNDED)) for seed in range(60)]
    assert sum(covers(found, 0) for found in results) >= 54
    assert sum(bool(failed(found)) for found in results) <= 1
    margin = np.mean([found.high - found.low for found in results]) / 2
    assert 1.6 < margin / np.std([found.effect for found in results]) < 2.8


@pytest.mark.parametrize("settings", [{}, {"knows_level": 4}, {"clumping": 0.8, "videos": 20_000}])
def test_another_generators_rankers_raise_no_alarm(settings):
    found = measure(other_log(**settings))
    assert covers(found, 0) and covers(found.long_memory, 0)
    assert found.high - found.low < 0.1 < found.persistence.low


def test_a_long_memory_stock_is_found():
    found = measure(other_log(stock_effect=0.04)).long_memory
    assert found.verdict == "reinforcing"
    assert covers(found, 0.04)


def test_video_effects_are_not_inflated_by_a_ranker_that_reacts():
    world = world_of(videos=200, **CONFOUNDED)
    outcomes = measured(generate_log(world)).outcomes
    truth = population_of(world).appeal[outcomes.luck.history.feed.video]
    assert np.polyfit(truth, outcomes.luck.history.feed.consumption, 1)[0] > 1.3
    assert np.polyfit(truth, outcomes.video_effect, 1)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("pull", "verdict"), [(0, "none detected"), (0.4, "stays longer"), (-0.4, "leaves sooner")])
def test_leaving_is_not_confused_with_a_good_mood(pull, verdict):
    leaving = measure(log_of(stock_stay=pull, mood_stay=3, leave_after_skip=0, users=2000)).leaving
    assert leaving.short_memory.verdict == verdict
    assert leaving.long_memory.verdict == verdict if pull else covers(leaving.long_memory.change, 0)


def test_the_seconds_that_a_gripping_video_adds_are_those_of_an_intervention():
    world = world_of(carryover=0.2, leave_after_skip=2, session_views=20, user_spread=0.05, users=4000, clumping=0.7)
    rng, appeal = np.random.default_rng(0), population_of(world).appeal
    users, feeds = rng.integers(0, world.users, 30_000), rng.integers(0, world.videos, (30_000, 60))
    played = []
    for half in np.split(np.argsort(appeal), 2):
        feeds[:, 0] = rng.choice(half, len(users))
        seconds = play_feeds(world, users, feeds).watch_seconds_sk
        played.append([seconds[:, 1:].sum(1).mean(), np.log10(1 + seconds[:, 0]).mean()])
    rest, own = np.diff(played, axis=0)[0]
    found = measure(generate_log(world)).rest_of_session_seconds
    assert 0 < found.low < np.log10(2) * rest / own < found.high


def test_the_content_that_does_it_is_named_and_no_other():
    content = measure(log_of(users=2000, category_stay=1.3, category_carryover=0.2, rank_by_taste=1.0)).content
    planted = content[0]
    assert [own.name for own in content if own.leaving.verdict in ("stays longer", "leaves sooner")] == ["topic 1"]
    assert planted.leaving_share == pytest.approx(-0.7, abs=0.06)
    assert planted.carryover.verdict == "reinforcing" and covers(planted.carryover, 0.2)
    assert all(covers(own.carryover, 0) for own in content[1:8])


def test_content_and_groups_of_few_users_are_withheld():
    log = log_of(users=1500, minor_carryover=0.2)
    age = np.where(log.unique("user_id").sort("user_id")["age"] < 18, "minor", "adult").astype(object)
    age[:19], age[19:40] = "few", None
    log = log.with_columns(category=pl.when(pl.col.user_id < 19).then(pl.lit("rare")).otherwise("category"))
    found = measure(log, {"age": age})
    assert [(g.group, g.verdict) for g in found.groups] == [("adult", "none detected"), ("minor", "reinforcing")]
    assert covers(minors := found.groups[1], 0.2)
    assert "rare" not in found.model_dump_json()
    among_more = measure(log, {"age": age, "other": (np.arange(1500) % 10).astype(str)}).groups[1]
    assert among_more.low < minors.low < minors.high < among_more.high


@pytest.mark.parametrize("spread", [0, 0.2])
def test_users_are_told_apart_only_where_they_differ(spread):
    world = world_of(users=400, sessions_per_user=30, carryover_spread=spread)
    test = measured(generate_log(world))
    (own, reliability), individuals = test.spread.apply(test.outcomes), test.carryover.individuals
    assert individuals.told_apart == bool(spread)
    assert covers(individuals.spread, spread)
    if spread:
        assert np.corrcoef(own, population_of(world).carryover)[0, 1] ** 2 == pytest.approx(reliability.mean(), abs=0.1)
    else:
        assert "cannot be told apart" in individuals.statement
        assert reliability.mean() < 0.15


def test_no_seconds_are_quoted_where_a_clumped_feed_has_few_videos_seen_twice():
    found = measure(log_of(videos=1_000_000, clumping=0.8, rank_by_history=0.5))
    assert found.verdict == "inconclusive" and found.rest_of_session_seconds is None


@pytest.mark.parametrize("sees_mood", [0, 1])
def test_random_videos_expose_a_ranker_that_sees_the_mood(sees_mood):
    found = measure(log_of(rank_by_mood=sees_mood, randomised_share=0.3))
    assert covers(found.instrumented, 0) and not found.instrumented.weak
    assert ("randomised exposure" in failed(found)) == bool(sees_mood)
    assert found.verdict == ("inconclusive" if sees_mood else "none detected")
    assert (found.rest_of_session_seconds is None) == bool(sees_mood)


def test_a_surface_where_users_pick_is_left_out_by_name_by_evidence_or_by_setting():
    log = log_of(search_share=0.3, users=1500)
    unnamed = log.with_columns(pl.col.surface.replace({"search": "2", "feed": "1"}))
    for found, how in (
        (measure(log), "its name"),
        (measure(unnamed), "its effect"),
        (measure(unnamed, feed_surfaces=("1",)), "not among"),
    ):
        (reason,) = found.surfaces_left_out.values()
        assert how in reason and found.verdict == "none detected"
    with pytest.raises(InputError, match="--feed-surfaces"):
        measure(log, feed_surfaces=("home",))
    mostly = measure(log_of(search_share=0.7).with_columns(pl.col.surface.replace({"search": "2"})))
    assert mostly.verdict == "inconclusive" and "--feed-surfaces" in mostly.reason


def test_an_inconclusive_log_says_about_how_many_views_would_settle_it():
    needed = measure(small := log_of(users=100)).views_needed
    assert needed > len(small)
    larger = [measure(log_of(users=100 * needed // len(small), seed=seed)).verdict for seed in range(8)]
    assert larger.count("none detected") >= 5


def test_ties_in_their_true_order_cost_nothing():
    log = log_of(carryover=0.1)
    for tied in (log.with_columns(pl.col.timestamp.dt.truncate("1m")), log_of(carryover=0.1, views_per_timestamp=5)):
        assert measure(tied).high == pytest.approx(measure(log).high, abs=0.002)


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (lambda: log_of(views_per_timestamp=3, shuffled=True, rank_by_history=0.5), "nothing shows their order"),
        (lambda: log_of(views_per_timestamp=3).reverse(), "nothing shows their order"),
        (lambda: log_of(views_per_timestamp=3).sort("watch_seconds"), "depends on watch time"),
        (lambda: log_of(shuffled=True).with_columns(pl.col.timestamp.dt.truncate("1m")), "depends on watch time"),
        (lambda: log_of(users=100).with_columns(video_id=pl.int_range(pl.len())), "no other user saw"),
        (lambda: log_of(users=100, video_spread=0).with_columns(watch_seconds=pl.col.user_id + 1.0), "too little"),
        (lambda: log_of(users=30).with_columns(watch_seconds=9.0), "too little"),
        (lambda: log_of(users=30).with_columns(surface=pl.lit("Search")), "No view of a feed"),
        (lambda: log_of(users=5), "needs 20 users"),
        (lambda: other_log(sessions=500, views=1), "No view of a feed"),
    ],
)
def test_a_log_that_cannot_bear_the_question_says_why(log, reason):
    found = measure(log())
    assert found.verdict == "inconclusive" and reason in found.reason
    assert covers(found, 0)
    assert found.leaving.short_memory.verdict not in ("stays longer", "leaves sooner")


def test_a_sample_of_the_feed_widens_the_interval():
    log = log_of(carryover=0.1, session_views=30)
    thinned = log.filter(np.random.default_rng(0).random(len(log)) < 0.3)
    found = measure(thinned)
    assert found.effect < 0.06
    assert covers(found, 0.1)
    assert measure(thinned, sampled_feed=True).verdict == "inconclusive"


def test_tiny_odd_logs_never_break_it():
    rng = np.random.default_rng(0)
    for seed in range(150):
        sizes = {name: int(rng.integers(1, 30)) for name in ("videos", "categories")} | {
            "users": int(rng.integers(1, 60))
        }
        sizes |= {"views_per_timestamp": int(rng.choice([1, 1, 2, 9])), "session_views": rng.uniform(1.1, 8)}
        log = log_of(**sizes, sessions_per_user=1.5, randomised_share=0.3, search_share=seed % 2 / 3, seed=seed)
        found = measure(log.with_columns(pl.col.watch_seconds.clip(upper_bound=rng.choice([0.01, 5, 500]))))
        assert found.effect is None or -1 <= found.low <= found.effect <= found.high <= 1
        assert Carryover.model_validate_json(found.model_dump_json()) == found


def test_a_released_audits_statistic_is_not_shown_as_causal():
    old = {"effect": 0.09, "low": 0.08, "high": 0.1, "verdict": "reinforcing", "reason": "", "pairs": 900, "users": 90}
    leaving = {"chance": 0.07, "long_memory": {"verdict": "stays longer"}}
    stored = old | {"long_memory": old, "groups": [old | {"attribute": "age", "group": "a"}], "leaving": leaving}
    found = Carryover.model_validate_json(json.dumps(stored))
    assert (found.verdict, found.effect, found.groups, found.persistence.mean) == ("inconclusive", None, [], 0.09)
    assert found.long_memory.verdict == found.leaving.long_memory.verdict == "inconclusive"


def test_from_a_file_to_the_sentences_with_any_number_of_partitions(tmp_path):
    log = log_of(users=800, carryover=0.1, category_stay=1.3, search_share=0.1).with_columns(click_score=0.5)
    log.with_columns(pl.col.category.replace({"topic 2": "ann@example.org"})).write_parquet(tmp_path / "log.parquet")
    runs = [
        addictsim.audit(tmp_path / "log.parquet", tmp_path / f"run{count}", partitions=count, sample_views=views)
        for count, views in ((1, 10**6), (2, 1000), (5, 1000))
    ]
    whole, two, five = (run.audit.carryover for run in runs)
    assert (two.effect, two.low, two.content[0].leaving_share) == pytest.approx(
        (five.effect, five.low, five.content[0].leaving_share), rel=1e-9
    )
    assert two.effect == pytest.approx(whole.effect, abs=0.004)
    assert pl.read_parquet(tmp_path / "run1/users.parquet")["carryover"].mean() == pytest.approx(whole.effect, abs=0.01)
    for text in (runs[0].summary(details=True), (tmp_path / "run1/report.html").read_text()):
        for words in ("causes a longer next view", "the rest of the session", "“topic 1” cut leaving by", "“search”"):
            assert words in text
        assert "example.org" not in text


def test_the_public_logs_are_too_thin_and_say_why(shared_data):
    columns = {"timestamp": "time_ms:ms", "watch_seconds": "playing_time:ms", "duration_seconds": "duration_ms:ms"}
    segmm = measure(read_log(str(shared_data / "segmm"), ReadConfig(columns=columns)).views)
    kuairand = measure(read_log(str(shared_data / "kuairand-pure"), ReadConfig()).views)
    assert segmm.verdict == kuairand.verdict == "inconclusive"
    assert "share a timestamp" in segmm.reason
    assert "sample of the feed" in kuairand.reason
