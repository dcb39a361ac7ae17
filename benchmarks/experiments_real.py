"""Random splits of a real log of sessions, in which no arm did anything: false alarms, variance and power."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import tea_tasting as tt

from addictsim.addiction.days.outcomes import DAY_OUTCOMES, WEEK
from addictsim.basics import Array
from addictsim.experiments.columns import Chunk
from addictsim.experiments.guards import run_guards
from addictsim.experiments.moments import ALPHA, Contrast, Estimate, Moments, anytime_alpha
from addictsim.experiments.planning import Noise
from addictsim.experiments.sums import MINUTES, ArmSums, Extremes
from addictsim.experiments.windows import PERIODS, Windows
from addictsim.logs.read import ReadConfig
from addictsim.logs.read.reading import Reading
from addictsim.logs.sessions import SessionConfig
from addictsim.pipeline.observed import observe_log

COLUMNS = {"user_id": "pid", "timestamp": "session_start", "end": "session_end", "video_id": "none"}
DAYS = 14


@dataclass(frozen=True)
class Mock:
    """The columns of the users who were seen before a start, so that a split only has to add them up."""

    windows: Windows
    columns: dict[str, Array]

    @classmethod
    def of(cls, sessions: pl.DataFrame, first_day: int, start: int, end: int, last_day: int) -> Mock:
        known = sessions.filter(pl.col.day.min().over("user") < start).with_columns(pl.col.user.rank("dense") - 1)
        starts, ends = (np.full(known["user"].n_unique(), day) for day in (start, end))
        chunk = Chunk.of(Windows.of(starts, ends, first_day, last_day), starts, ends)
        days = chunk.days(known, None)
        return cls(chunk.windows, {name: chunk.of_days(DAY_OUTCOMES[name], days) for name in (MINUTES, "active_share")})

    @property
    def users(self) -> int:
        return self.columns[MINUTES].shape[1]

    def change(self, control_cu: Array, treated_cu: Array, period: str = "during", adjust: str = "weeks") -> Estimate:
        covariates = self.windows.covariates(adjust, 2 * min(control_cu.shape[1], treated_cu.shape[1]))
        metric = self.windows.metric(PERIODS[period])
        return Contrast.of(Moments.of(control_cu), Moments.of(treated_cu), metric, covariates).change

    def split(self, treated: Array, period: str = "during", adjust: str = "weeks") -> Estimate:
        return self.change(self.columns[MINUTES][:, ~treated], self.columns[MINUTES][:, treated], period, adjust)

    def is_broken(self, treated: Array) -> bool:
        arms = []
        for users in (~treated, treated):
            sums = {name: Moments.of(columns_cu[:, users]) for name, columns_cu in self.columns.items()}
            arms.append(ArmSums(sums, {}, sums[MINUTES], Extremes.of(self.columns[MINUTES][:, users]), 0))
        return any(guard.passed is False for guard in run_guards(arms, self.windows, np.full(2, 0.5), False, 0))


def read_sessions(file: Path) -> tuple[pl.DataFrame, int, int]:
    """With the first and the last whole day."""
    log = observe_log(Reading.of(file, ReadConfig(columns=COLUMNS)), SessionConfig())
    (part,) = log.parts
    return part().sessions, log.days.first_day, log.days.last_day


def false_alarms(sessions: pl.DataFrame, first_day: int, start: int, splits: int) -> dict[str, float]:
    """In an experiment of `DAYS` days with a week after it."""
    end = start + DAYS - 1
    looks = [Mock.of(sessions, first_day, start, end, day) for day in range(start, end + 1)]
    whole, rng, rows = Mock.of(sessions, first_day, start, end, end + WEEK), np.random.default_rng(0), []
    for _ in range(splits):
        treated = rng.random(whole.users) < 0.5
        p_values = np.array([look.split(treated).p_value for look in looks])
        anytime = p_values < [anytime_alpha(day) for day in range(1, DAYS + 1)]
        plain, ours = whole.split(treated, adjust="none"), whole.split(treated)
        rows.append(
            {
                "one look": p_values[-1] < ALPHA,
                "after the end": whole.split(treated, "after").p_value < ALPHA,
                "daily, anytime": anytime.any(),
                "daily, as printed": anytime[:-1].any() or p_values[-1] < ALPHA,
                "daily, uncorrected": (p_values < ALPHA).any(),
                "a guard fails": whole.is_broken(treated),
                "plain": plain.value,
                "ours": ours.value,
                "total": whole.split(treated, adjust="total").value,
            }
        )
    # The last split shows that "total" is tea-tasting's CUPED. The cuts are in the real variance over all splits.
    minutes_cu, windows = whole.columns[MINUTES], whole.windows
    metrics = {"y": windows.metric(PERIODS["during"]), "x": windows.covariates("total", 0)[0]}
    table = {
        name: minutes_cu[list(own.totals)].sum(0) / minutes_cu[list(own.counts)].sum(0) for name, own in metrics.items()
    }
    theirs = tt.Experiment(own=tt.Mean("y", "x")).analyze(pl.DataFrame(table | {"variant": treated.astype(int)}))["own"]
    assert abs(theirs.effect_size - rows[-1]["total"]) < 1e-6
    found = pl.DataFrame(rows)
    cuts = {f"variance cut, {name}": 1 - found[own].var() / found["plain"].var() for name, own in _CUTS.items()}
    return {"users": whole.users} | found.select(pl.col(pl.Boolean).mean()).row(0, named=True) | cuts


_CUTS = {"ours": "ours", "tea-tasting": "total"}


def planned_power(sessions: pl.DataFrame, first_day: int, last_day: int, share: float, splits: int) -> dict[str, float]:
    """Plan for a fall in minutes by this share. Draw that many users, plant it in half of them, and test."""
    mock = Mock.of(sessions, first_day, last_day - DAYS + 1, last_day, last_day)
    minutes_cu, during = mock.columns[MINUTES], mock.windows.metric(PERIODS["during"])
    change = -share * Moments.of(minutes_cu).ratio(during)[0]
    users = Noise(sessions, first_day, last_day, DAYS).users_for(change, 0.8, "weeks")
    rng, found = np.random.default_rng(1), {"scaled": 0, "shifted": 0}
    for _ in range(splits):
        control_cu, treated_cu = (minutes_cu[:, rng.integers(mock.users, size=users // 2)] for _ in range(2))
        natural = treated_cu[during.totals[0]].copy()
        for name, planted in (("scaled", natural * (1 - share)), ("shifted", natural + DAYS * change)):
            treated_cu[during.totals[0]] = planted
            found[name] += mock.change(control_cu, treated_cu).interval().high < 0
    return {"planned users": users} | {f"power, {name}": count / splits for name, count in found.items()}


def report(folder: Path, splits: int) -> None:
    """For each log in the folder."""
    for file in sorted(folder.glob("*.csv*")):
        sessions, first_day, last_day = read_sessions(file)
        for start in (first_day + 14, (first_day + last_day) // 2, last_day - DAYS - WEEK + 1):
            found = false_alarms(sessions, first_day, start, splits)
            print(file.name, f"from day {start - first_day}:", _shown(found), flush=True)
        for share in (0.1, 0.3):
            found = planned_power(sessions, first_day, last_day, share, splits)
            print(file.name, f"a fall of {share:.0%}:", _shown(found), flush=True)


def _shown(figures: dict[str, float]) -> str:
    return "; ".join(
        f"{name} {own:,}" if isinstance(own, int) else f"{name} {own:.1%}" for name, own in figures.items()
    )
