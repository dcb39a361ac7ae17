from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import addictsim
from addictsim.basics import InputError
from addictsim.studies.environment import (
    DAY_OBSERVATION_NAMES,
    OBSERVATION_NAMES,
    EnvironmentConfig,
    FeedEnv,
    FeedVectorEnv,
)


@pytest.mark.filterwarnings("error")
def test_the_environment_passes_gymnasiums_checker(planted):
    check_env(FeedEnv(planted.basis, planted.fast), skip_render_check=True)


def test_an_episode_ends_at_the_horizon_and_refuses_bad_use(planted):
    env = FeedEnv(planted.basis, planted.fast, EnvironmentConfig(horizon=1, reward="minutes"))
    _, info = env.reset(seed=0, options={"user_ids": [7]})
    assert planted.basis.catalog.users["user_id"][int(info["user"])] == "7"
    with pytest.raises(InputError, match="from 0 to 9"):
        env.step(10)
    _, reward, left, truncated, info = env.step(0)
    assert left != truncated and reward == info["minutes"]
    with pytest.raises(ResetNeeded):
        env.step(0)


def test_an_agent_that_repeats_categories_holds_users_as_the_world_would(planted):
    def leave_rate(sign):
        envs = RecordEpisodeStatistics(FeedVectorEnv(planted.basis, planted.fast, 256, EnvironmentConfig(choices=30)))
        (observation, _), views, ends, ended = envs.reset(seed=1), 0, 0, np.zeros(256, bool)
        for _ in range(60):
            actions = (sign * observation[..., OBSERVATION_NAMES.index("same_category")]).argmax(1)
            observation, reward, left, truncated, _ = envs.step(actions)
            assert observation in envs.observation_space
            assert (
                not reward[ended].any() and not observation[ended][..., OBSERVATION_NAMES.index("log_position")].any()
            )
            views, ends, ended = views + (~ended).sum(), ends + left.sum(), left | truncated
        return ends / views

    assert np.log(leave_rate(-1) / leave_rate(1)) == pytest.approx(planted.world.repeat_stay, abs=0.2)


def test_rewards_count_the_minutes_of_a_long_session(planted):
    def play(reward):
        envs = planted.run.environment(64, reward=reward, long_minutes=1.0, penalty=3.0)
        envs.reset(seed=0)
        total, running = np.zeros((2, 64)), np.ones(64, bool)
        while running.any():
            _, gained, left, truncated, info = envs.step(np.zeros(64, int))
            total += running * np.stack([gained, info["minutes"]])
            running &= ~(left | truncated)
        return total

    gained, minutes = play("tradeoff")
    assert gained == pytest.approx(minutes - 3 * np.maximum(minutes - 1, 0)) and gained.min() < 0 < gained.max()
    assert play(lambda step: step["minutes"] - 3 * step["compulsive_minutes"])[0] == pytest.approx(gained)


def test_a_mask_restarts_only_some_episodes(planted):
    envs = planted.run.environment(64, horizon=2)
    envs.reset(seed=0)
    left = envs.step(np.zeros(64, int))[2]
    envs.reset(options={"reset_mask": (mask := left | (np.arange(64) < 9))})
    assert (envs.step(np.zeros(64, int))[4]["session_views"] == np.where(mask, 1, 2)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "time"}, "'tradeoff' or a function"),
        ({"choice": 3}, "Did you mean choices"),
        ({"reward": lambda step: step["seconds"]}, "given minutes, .* raised KeyError"),
        ({"reward": lambda step: np.nan}, "NaN"),
    ],
)
def test_a_wrong_setting_or_reward_gets_its_cause(planted, options, message):
    with pytest.raises(InputError, match=message):
        env = planted.run.environment(**options)
        env.reset(seed=0)
        env.step(0)


@pytest.fixture(scope="module")
def with_days(tmp_path_factory):
    log = addictsim.generate(users=50, videos=100, days=10, seed=3).log
    run = addictsim.audit(log, tmp_path_factory.mktemp("days") / "run", timezone="UTC", quiet=True)
    return addictsim.train(run, simulator="fast", fast_members=2, fast_epochs=1, quiet=True)


def play_days(run, views, **options):
    """Each episode's totals, for users who watch this many videos of a minute in every session."""
    model = SimpleNamespace(watch=lambda v, _: np.full(len(v), 60), leave=lambda v, _: v["position"] >= views - 1)
    envs, names = run.environment(400, model, days=4, choices=1, **options), ("left", "minutes", "night_minutes")
    (observation, _), running, totals = envs.reset(seed=0), np.ones(400, bool), defaultdict(float)
    while running.any():
        night = observation[:, 0, DAY_OBSERVATION_NAMES.index("night")]
        observation, _, ended, _, info = envs.step(np.zeros(400, int))
        assert (info["night_minutes"] == night * info["minutes"]).all() and info["day"].max() <= 4
        for name in (*names, "compulsive_minutes"):
            totals[name] += (running * info[name]).mean()
        running &= ~ended
    return totals


def test_over_days_users_come_as_often_as_in_the_log_and_compulsive_minutes_add_up(with_days):
    totals, logged = play_days(with_days, 2, rebound=0, habit=0), with_days.sessions
    assert totals["left"] == pytest.approx(4 * logged["opens"].sum() / (50 * 10), rel=0.25)
    night_share = logged["night_minutes"].sum() / logged["minutes"].sum()
    assert (
        totals["compulsive_minutes"]
        == totals["night_minutes"]
        == pytest.approx(night_share * totals["minutes"], rel=0.3)
    )
    assert (
        play_days(with_days, 2, rebound=0, habit=0, daily_minutes=2)["compulsive_minutes"]
        > 1.5 * totals["night_minutes"]
    )


def test_short_sessions_bring_more_of_them_by_rebound_and_fewer_by_habit(with_days):
    plain, rebound, habit = (play_days(with_days, 1, rebound=r, habit=h)["left"] for r, h in ((0, 0), (0.5, 0), (0, 1)))
    assert rebound > 1.2 * plain and habit < 0.95 * plain


@pytest.mark.filterwarnings("error")
def test_the_environment_over_days_passes_the_checker_and_a_short_log_is_refused(with_days, planted):
    check_env(with_days.environment(days=3), skip_render_check=True)
    with pytest.raises(InputError, match="needs 7 whole days"):
        planted.run.environment(days=3)
