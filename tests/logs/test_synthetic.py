import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from addictsim.basics import InputError
from addictsim.logs.sessions import SessionConfig, Split, with_sessions
from addictsim.logs.synthetic import generate_log
from addictsim.logs.synthetic.titles import TITLES
from addictsim.logs.synthetic.world import World, play_feeds, population_of


def sessions_of(world):
    return with_sessions(generate_log(world).with_columns(user=pl.col.user_id), SessionConfig())


def test_the_seed_decides_the_log():
    assert generate_log(World()).equals(generate_log(World()))
    assert not generate_log(World()).equals(generate_log(World(seed=1)))


def test_the_demo_log_looks_like_a_feed():
    views = sessions_of(World())
    assert 30_000 < len(views) < 40_000
    assert views["synthetic"].all()
    assert "randomised" not in views.columns
    assert 14 < len(views) / (views["position"] == 0).sum() < 20
    assert 0.05 < (views["age"] < 18).mean() < 0.3
    assert 0.1 < (views["watch_seconds"] > views["duration_seconds"]).mean() < 0.5
    assert 0.1 < (views["watch_seconds"] < 3).mean() < 0.4
    pause = pl.col.timestamp.diff().dt.total_milliseconds() / 1e3 - pl.col.watch_seconds.shift()
    assert views.select(pause.filter(pl.col.position > 0).is_between(0, 1).all()).item()


@pytest.mark.parametrize("carryover", [-0.2, 0.0, 0.2])
def test_least_squares_on_the_hidden_traits_finds_what_was_planted(carryover):
    world = World(users=1000, carryover=carryover, mood_spread=0, drift=0)
    views, traits = sessions_of(world), population_of(world)
    user, video = views["user_id"].to_numpy(), views["video_id"].to_numpy()
    category, later = traits.category[video], views["position"].to_numpy() > 0
    surprise = np.log10(1 + views["watch_seconds"].to_numpy()) - traits.level[user]
    rest = surprise - traits.appeal[video] - traits.taste_uc[user, category]
    causes = np.column_stack([np.roll(surprise, 1), category == np.roll(category, 1)])
    assert sm.OLS(rest[later], causes[later]).fit().params == pytest.approx([carryover, world.repeat_watch], abs=0.012)


def test_shuffling_ties_changes_only_the_order():
    kept, shuffled = (generate_log(World(users=30, views_per_timestamp=3, shuffled=s)) for s in (False, True))
    assert kept.group_by("user_id", "timestamp").len()["len"].max() == 3
    assert not kept.equals(shuffled)
    assert kept.sort(kept.columns).equals(shuffled.sort(kept.columns))


def test_feed_settings_show_in_the_log():
    world = World(clumping=0.8, videos=200_000, randomised_share=0.1)
    log = generate_log(world)
    quality = population_of(world).quality[log["video_id"]]
    assert np.corrcoef(quality[1:], quality[:-1])[0, 1] > 0.5
    assert log["video_id"].is_unique().mean() > 0.7
    assert log["randomised"].mean() == pytest.approx(0.1, abs=0.01)


def test_playing_random_feeds_matches_a_log_of_random_feeds():
    world = World(users=200, sessions_per_user=50, randomised_share=1)
    views = sessions_of(world)
    users = views.filter(position=0)["user_id"].to_numpy()
    played = play_feeds(world, users, np.random.default_rng(0).integers(0, world.videos, (len(users), 200)))
    assert played.views.sum() == pytest.approx(len(views), rel=0.04)
    assert played.watch_seconds_sk.sum() == pytest.approx(views["watch_seconds"].sum(), rel=0.05)


@pytest.mark.parametrize("sign", [-1, 0, 1])
def test_clumping_categories_changes_time_spent_as_planted(sign):
    world = World(repeat_watch=0.1 * sign, repeat_stay=0.6 * sign)
    rng = np.random.default_rng(0)
    users, mixed = rng.integers(0, world.users, 4000), rng.integers(0, world.videos, (4000, 40))
    clumped = np.take_along_axis(mixed, population_of(world).category[mixed].argsort(1, kind="stable"), 1)
    before, after = (play_feeds(world, users, feeds).watch_seconds_sk.sum() for feeds in (mixed, clumped))
    assert np.sign(np.trunc(np.log(after / before) / 0.1)) == sign


def test_a_feed_that_runs_out_is_told_from_leaving_and_shares_its_draws():
    world = World(session_views=1e9)
    whole = play_feeds(world, np.array(["3", "4"]), np.array([[1, 2, 3], [4, 5, 6]]))
    padded = play_feeds(world, np.array([3, 4]), np.array([[1, -1, -1], [4, 5, 6]]))
    assert padded.views.tolist() == [1, 3]
    assert not padded.left.any()
    assert (padded.watch_seconds_sk == whole.watch_seconds_sk * [[1, 0, 0], [1, 1, 1]]).all()


@pytest.mark.parametrize(("users", "videos"), [([300], [[1]]), ([0], [[600]]), ([0, 1], [[1]])])
def test_feeds_from_another_world_are_refused(users, videos):
    with pytest.raises(InputError):
        play_feeds(World(), np.array(users), np.array(videos))


@pytest.mark.parametrize("language", list(TITLES))
def test_titles_tell_quality_and_unseen_ones_share_no_word_with_training(language):
    world = World(users=60, titles=language, new_share=1, unseen_titles=0.5)
    views, usual = sessions_of(world), [title for title, _ in TITLES[language]]
    assert views["video_id"].is_unique().all()
    views = views.with_columns(quality=population_of(world).quality[views["video_id"] % world.videos])
    by_title = dict(views.select("title", "quality").unique().iter_rows())
    assert len(by_title) == views.select("title", "quality").n_unique() == 32
    assert (np.diff([by_title[title] for title in usual]) > 0).all()
    assert all(by_title[title] == by_title[reworded] for title, reworded in TITLES[language])
    test, earlier = (views.filter((pl.col.split == Split.TEST) == held_out)["title"] for held_out in (True, False))
    unseen, words = test.filter(~test.is_in(usual)), str.split if language == "english" else set
    assert len(unseen) / len(test) == pytest.approx(0.5, abs=0.05)
    assert not set(words(" ".join(unseen))) & set(words(" ".join(earlier))) - {" "}


def test_new_videos_change_only_ids_and_can_be_played():
    world = World(users=30, new_share=0.3)
    log, plain = generate_log(world), generate_log(World(users=30))
    assert log.with_columns(pl.col.video_id % world.videos).equals(plain)
    assert (log["video_id"] >= world.videos).mean() == pytest.approx(0.3, abs=0.03)
    played = (play_feeds(world, np.array([0]), own["video_id"].to_numpy()[None, :20]) for own in (log, plain))
    assert np.array_equal(*(own.watch_seconds_sk for own in played))
