"""The stages across days that `train`, `evaluate` and `whatif` share. They read the run's sessions, never its views."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.compute as pc

from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.days.whole_days import WholeDays
from addictsim.basics import Mapper, Progress, no_progress
from addictsim.evaluation import Evaluation
from addictsim.evaluation.days import HeldOutWeek, score_week
from addictsim.logs.keys import keys_of
from addictsim.pipeline.baseline import baseline_from_log
from addictsim.pipeline.results import DAY_WEIGHTS, Run
from addictsim.pipeline.run_tables import TREATED
from addictsim.pipeline.stages import Work
from addictsim.simulators.days.forecast import MIN_DAYS, DaySimulator, TooFewDays, fit_days
from addictsim.simulators.days.history import Past
from addictsim.simulators.days.predictions import boosted_forecast, recent_forecast, simulated_forecast
from addictsim.store.filesystem import StoragePath
from addictsim.studies import StudyConfig
from addictsim.studies.days.causes import measured_causes
from addictsim.studies.days.policies import plan_days
from addictsim.studies.days.results import Causes, DayStudy
from addictsim.studies.days.simulate import Users
from addictsim.studies.days.study import run_day_study
from addictsim.studies.design import in_group
from addictsim.studies.results import Study

SAMPLE_USERS = 30_000
"""The simulator is fitted to at most this many random users, and scored on them. A study plays them all."""
CHUNK_USERS = 10_000
WEEK_SCORES = "forecasts/days.json"


def whole_days(run: Run, needed: int = MIN_DAYS) -> WholeDays:
    """The log's calendar, or else why nothing can be simulated across days."""
    audit = run.audit
    days = audit.whole_days
    if audit.source.donated:
        reason = "donated histories share no calendar"
    elif withheld := audit.usage_withheld.get("minutes_per_day"):
        reason = withheld
    elif days is None or days.count < needed:
        reason = f"that needs {needed} whole days, and the log has {days.count if days else 0}"
    else:
        return days
    raise TooFewDays(f"Days cannot be simulated, as {reason}.")


@dataclass(frozen=True)
class UserChunk:
    """Some of a run's users, whom any process can load."""

    storage: StoragePath
    part: str
    """Of sessions.parquet and profiles.parquet, or "" where they are single files."""
    number: int
    count: int
    """The part is dealt into this many chunks."""
    days: WholeDays
    treated_from: pl.DataFrame | None

    @classmethod
    def all_of(cls, run: Run, days: WholeDays) -> list[UserChunk]:
        """Each holds random users."""
        parts = [name.removeprefix("sessions.parquet") for name in run.parts("sessions.parquet")] or [""]
        count, treated = -(-run.audit.users // (CHUNK_USERS * len(parts))), run.treated_from
        return [cls(run.folder.storage, part, n, count, days, treated) for part in parts for n in range(count)]

    def read(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The sessions and the profiles, by `user_id`."""
        profiles = pl.DataFrame(self.storage.dataset(f"profiles.parquet{self.part}").to_table())
        profiles = profiles.filter(
            keys_of(profiles["user_id"]) % np.uint64(1009) % np.uint64(self.count) == self.number
        )
        sessions = self.storage.dataset(f"sessions.parquet{self.part}")
        wanted = pc.field("user_id").isin(profiles["user_id"].to_arrow(compat_level=pl.CompatLevel.oldest()))
        return pl.DataFrame(sessions.to_table(filter=wanted)), profiles

    def users(self, sessions: pl.DataFrame, profiles: pl.DataFrame) -> Users:
        """With each user's past up to the log's last whole day, or up to the day on which they were first treated.

        A treated user with no past is left out. They would be forecast never to come.
        """
        first_day, end = self.days.first_day, self.days.last_day + 1
        if self.treated_from is None:
            return Users(Past.of(sessions, len(profiles), first_day, end), profiles)
        treated = profiles.select("user_id").join(self.treated_from, "user_id", "left", maintain_order="left")
        cut = treated["day"].fill_null(end).clip(first_day, end).to_numpy()
        user, day = sessions["user"].to_numpy(), sessions["day"].to_numpy()
        kept = (cut == end) | (np.bincount(user, (day >= first_day) & (day < cut[user]), len(cut)) > 0)
        sessions = sessions.with_columns(user=(np.cumsum(kept, dtype=np.int32) - 1)[user]).filter(kept[user])
        return Users(Past.of(sessions, int(kept.sum()), first_day, cut[kept]), profiles.filter(kept))

    def __call__(self) -> Users:
        sessions, profiles = self.read()
        return self.users(with_user_codes(sessions, profiles), profiles)


def with_user_codes(sessions: pl.DataFrame, profiles: pl.DataFrame) -> pl.DataFrame:
    """Sessions with `user`, the row of their user in `profiles`, in place of `user_id`."""
    codes = profiles.select("user_id").with_row_index("user").with_columns(pl.col.user.cast(pl.Int32))
    return sessions.drop("user", strict=False).join(codes, "user_id", maintain_order="left").drop("user_id")


def sample_tables(run: Run, days: WholeDays) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The sessions of all users, or of about `SAMPLE_USERS` of them, and the profiles that their `user` indexes."""
    chunks = UserChunk.all_of(run, days)
    chosen = chunks[: -(-len(chunks) * SAMPLE_USERS // run.audit.users)]
    sessions, profiles = zip(*(chunk.read() for chunk in chosen), strict=True)
    users = pl.concat(profiles, how="vertical_relaxed")
    return with_user_codes(pl.concat(sessions), users), users


def sample_past(run: Run, days: WholeDays) -> Past:
    """Of the users of `sample_tables`."""
    return UserChunk.all_of(run, days)[0].users(*sample_tables(run, days)).past


def _needs(run: Run) -> list[str]:
    own = [name for name in ("audit.json", "sessions.parquet") if name in run.stage("audit").files]
    return own + ([] if run.treated_from is None else [TREATED])


def days_stage(work: Work) -> None:
    """Fit the simulator over days."""
    days = whole_days(work.run)
    baseline_from_log(work)
    run, seed = work.run, work.run.general["seed"]

    def write(out: Path, progress: Progress) -> None:
        (out / DAY_WEIGHTS).parent.mkdir()
        fit_days(sample_past(run, days), seed, progress).save(out / DAY_WEIGHTS)

    work.stage("days", "Learn when users come", write, {"seed": seed}, _needs(run))


def day_simulator(run: Run) -> DaySimulator:
    """The run's own, or a new one for a caller who may not write to the run."""
    if run.folder.finished("days") and "days" not in run.folder.outdated():
        return run.days()
    return fit_days(sample_past(run, whole_days(run)), run.general["seed"])


def try_days_stage(work: Work) -> None:
    """As `days_stage`, but a log that has sessions to simulate need not have days too."""
    try:
        days_stage(work)
    except TooFewDays:
        if not work.run.audit.source.has_videos:
            raise


def week_stage(work: Work) -> Evaluation:
    """Forecast and score the log's last week, or say why that cannot be done."""
    run, seed = work.run, work.run.general["seed"]

    def write(days: WholeDays, out: Path, progress: Progress) -> None:
        past = sample_past(run, days)
        sessions = past.sessions.filter(pl.col.user.is_in(np.flatnonzero(past.cut > days.last_day)))
        held_out = HeldOutWeek.of(sessions, len(past), days.first_day, days.last_day)
        fast = simulated_forecast(held_out.past, seed, progress)
        forecasts = {"recent": recent_forecast(held_out.past), "boosted": boosted_forecast(held_out.past, seed)}
        scores = Evaluation(days=score_week(held_out, forecasts | {"fast": fast}))
        (out / WEEK_SCORES).parent.mkdir()
        (out / WEEK_SCORES).write_text(scores.model_dump_json(), encoding="utf-8")

    try:
        days = whole_days(run, MIN_DAYS + WEEK)
        work.stage("forecast-days", "Forecast the last week", partial(write, days), {"seed": seed}, _needs(run))
    except TooFewDays as error:
        return Evaluation(days_skipped=str(error))
    return Evaluation.model_validate_json((run.path / WEEK_SCORES).read_bytes())


def study_needs(run: Run) -> list[str]:
    """The files that a study over days rests on."""
    return run.files("days") + (["experiment.json"] if run.folder.finished("experiment") else [])


def causes_of(run: Run) -> Causes:
    """The rebound and habit that the run's studies play."""
    return measured_causes(run.logged_audit, run.experiments.measured)


def study_days(
    run: Run,
    config: StudyConfig,
    seed: int,
    has_own: bool,
    sessions: Study | None,
    mapper: Mapper = map,
    progress: Progress = no_progress,
) -> DayStudy:
    """`sessions` is the study that says what the policies' feeds do to a session, if any changes the feed."""
    audit, chunks, causes = run.audit, UserChunk.all_of(run, whole_days(run)), causes_of(run)
    in_group(run.profiles([]), config.group)  # so that a mistake in it shows at once
    design = plan_days(config, has_own, sessions, audit, causes, run.find_users)
    return run_day_study(day_simulator(run), chunks, audit.users, design, causes, config, seed, mapper, progress)
