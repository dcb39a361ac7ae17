"""addictsim generate."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from addictsim.basics import InputError
from addictsim.logs.synthetic import FIRST_DAY, Intervention, generate_log
from addictsim.logs.synthetic.exports import ExportsConfig, write_study
from addictsim.logs.synthetic.world import World, population_of
from addictsim.pipeline.export import write_table
from addictsim.pipeline.options import Options, PlantedExperiment, flag, with_settings
from addictsim.store.files import local_path, replacing, replacing_own, require_own
from addictsim.studies.days.policies import limits_of
from addictsim.studies.policies import combined


@dataclass(frozen=True, repr=False)
class Planted:
    """The experiment in a generated log."""

    arms: pl.DataFrame
    """The `user_id` and `arm` of everyone who was assigned, as `addictsim.experiment` takes them."""
    policy: str
    start: date
    end: date
    true_change: float
    """In minutes a day from start to end: what the treated users watched, less what they would have watched."""

    def __repr__(self) -> str:
        return (
            f"From {self.start} to {self.end}, half of {len(self.arms):,} users had {self.policy}. "
            f"It changed their minutes a day by {self.true_change:+.2f}."
        )


@dataclass(frozen=True, repr=False)
class Generated:
    """A synthetic log, the world that it came from, and its file if it has one."""

    log: pl.DataFrame
    truth: World
    path: Path | None
    participants: pl.DataFrame | None = None
    """Where personal exports were made from the log: each one's `user_id`, and true `views` and `minutes_per_day`."""
    experiment: Planted | None = None

    def __repr__(self) -> str:
        if self.participants is not None:
            return (
                f"Synthetic exports of {len(self.participants):,} people in {self.path}, with survey.csv and the truth."
            )
        where = f" in {self.path}, with its truth beside it" if self.path else ""
        size = f"{len(self.log):,} views by {self.truth.users:,} users"
        text = f"A synthetic log of {size}{where}. The planted carry-over is {self.truth.carryover:+g}."
        arms = f" The arms are in {_beside(self.path, 'arms.csv')}." if self.path else ""
        return f"{text}\n{self.experiment!r}{arms}" if self.experiment else text


@with_settings
def generate(out: str | Path | None = None, **settings: Any) -> Generated:
    """Make a synthetic log with known truth, which goes in NAME.truth.json beside it."""
    options = Options("generate", settings)
    world, path = options.get(World), None if out is None else local_path(out)
    config, exports = options.get(PlantedExperiment), options.get(ExportsConfig)
    if config.experiment is None and config.model_fields_set:
        raise InputError(f"{flag(min(config.model_fields_set))} describes an experiment: give --experiment POLICY too.")
    if exports.exports:
        if config.experiment is not None:
            raise InputError("--experiment is for a platform's log, not for --exports: leave one of them out.")
        return _exports(world, exports, path)
    log, planted = (generate_log(world), None) if config.experiment is None else _with_experiment(world, config)
    if path:
        _write(path, log, world, planted)
    return Generated(log, world, path, experiment=planted)


def _beside(log: Path, ending: str) -> Path:
    return log.with_name(f"{Path(log.name.removesuffix('.gz')).stem}.{ending}")


def _write(path: Path, log: pl.DataFrame, world: World, planted: Planted | None) -> None:
    truth, tables = world.model_dump(), {"synthetic log": (path, log)}
    if planted:
        truth["experiment"] = {name: value for name, value in vars(planted).items() if name != "arms"}
        tables["arms"] = _beside(path, "arms.csv"), planted.arms
    with ExitStack() as files:
        for kind, (target, table) in tables.items():
            write_table(table, new := files.enter_context(replacing_own(target, kind)))
            # No file is replaced unless all can be.
            require_own(target, kind, new)
        new = files.enter_context(replacing_own(_beside(path, "truth.json"), "truth"))
        new.write_text(json.dumps(truth, indent=1, default=str), encoding="utf-8")


def _with_experiment(world: World, config: PlantedExperiment) -> tuple[pl.DataFrame, Planted]:
    policy, days = config.experiment or "", world.days
    if not days:
        raise InputError("An experiment takes days: say how many the log has, as in --days 42.")
    if any(part.kind not in ("daily-limit", "limit", "curfew") for part in combined(policy)):
        raise InputError("--experiment takes daily-limit, limit or curfew, as in curfew:22-6, or several joined by +.")
    first, last = _day("--start", config.start, days // 3), _day("--end", config.end, days - days // 3 - 1)
    start, end, logs_end = (FIRST_DAY.date() + timedelta(day) for day in (first, last, days - 1))
    if not 0 <= first <= last < days:
        raise InputError(f"Give --start and --end in order, within the log's days: {FIRST_DAY.date()} to {logs_end}.")
    assigned = np.flatnonzero(population_of(world).age < 18) if config.minors_only else np.arange(world.users)
    if len(assigned) < 2:
        raise InputError("Two arms need two users who can be assigned: give more --users.")
    treated = np.random.default_rng([world.seed, 19]).permutation(assigned)[: len(assigned) // 2]
    limits = limits_of(policy)
    intervention = Intervention(
        daily_minutes=limits.daily_minutes,
        session_minutes=limits.session_minutes,
        curfew=(limits.curfew_start, limits.curfew_end),
        compliance=config.compliance,
        users=np.isin(np.arange(world.users), treated),
        first_day=first,
        last_day=last,
    )
    log = generate_log(world, intervention)
    # Both logs share their random draws, so they differ by the policy alone.
    during = pl.col.user_id.is_in(treated) & pl.col.timestamp.dt.date().is_between(start, end)
    seconds = [own.select(pl.col.watch_seconds.filter(during).sum()).item() for own in (log, generate_log(world))]
    change = (seconds[0] - seconds[1]) / 60 / len(treated) / (last - first + 1)
    arms = pl.DataFrame({"user_id": assigned, "arm": np.where(np.isin(assigned, treated), "treated", "control")})
    return log, Planted(arms, policy, start, end, change)


def _day(option: str, given: str | date | None, default: int) -> int:
    """Counted from the log's first day."""
    try:
        return default if given is None else (date.fromisoformat(str(given)) - FIRST_DAY.date()).days
    except ValueError:
        raise InputError(f"{option} cannot be read as a date: write it as in 2025-03-17.") from None


def _exports(world: World, config: ExportsConfig, folder: Path | None) -> Generated:
    if folder is None or (folder.exists() and not (folder.is_dir() and not any(folder.iterdir()))):
        raise InputError("Exports are written to a new or empty folder: name one with --out.")
    log = generate_log(world)
    with replacing(folder.absolute()) as partial:
        partial.mkdir()
        participants = write_study(log, partial, config, world.seed)
    return Generated(log, world, folder, participants)
