"""Run.environment."""

from typing import Any

import polars as pl
import pyarrow.compute as pc

from addictsim.basics import InputError
from addictsim.pipeline.days import UserChunk, causes_of, day_simulator, whole_days, with_user_codes
from addictsim.pipeline.results import Run
from addictsim.pipeline.update import update
from addictsim.simulators.days.loop import Response
from addictsim.simulators.features import Features
from addictsim.simulators.own import OwnSimulator, UserModel
from addictsim.studies.environment import EnvironmentConfig, FeedEnv, FeedVectorEnv
from addictsim.studies.environment.days import Futures


def open_environment(
    run: Run, sessions: int | None, simulator: str | UserModel, options: dict[str, Any]
) -> FeedEnv | FeedVectorEnv:
    """See `Run.environment`."""
    config, name = EnvironmentConfig.of(options), simulator if isinstance(simulator, str) else "fast"
    if not config.days and (unused := options.keys() & {"daily_minutes", "rebound", "habit"}):
        raise InputError(f"{min(unused)} applies only over days: give days too, as in days=7.")
    run.stage(name)
    update(run)
    basis = run.basis(name)
    futures = _futures(run, basis, config, config.days) if config.days else None
    if isinstance(simulator, str):
        parts = basis, run.simulator(simulator, basis)
    else:
        parts = basis, OwnSimulator.fitted("own", simulator, basis.catalog, run.sample, leaving=True)
    return FeedEnv(*parts, config, futures) if sessions is None else FeedVectorEnv(*parts, sessions, config, futures)


def _futures(run: Run, basis: Features, config: EnvironmentConfig, days: int) -> Futures:
    """The coming days of the users whom the session simulators know."""
    calendar, causes, users = whole_days(run), causes_of(run), basis.catalog.users.select("user_id")
    wanted = pc.field("user_id").isin(users["user_id"].to_arrow(compat_level=pl.CompatLevel.oldest()))
    sessions = pl.DataFrame(run.dataset("sessions").to_table(filter=wanted))
    past = UserChunk.all_of(run, calendar)[0].users(with_user_codes(sessions, users), users).past
    rebound = causes.rebound.mean if config.rebound is None else config.rebound
    habit = causes.habit.mean if config.habit is None else config.habit
    has_nights = "night_share" not in run.audit.usage_withheld
    return Futures.of(day_simulator(run), past, days, Response(rebound, habit, causes.habit_kept), has_nights)
