"""One person's own use, for that person alone. It judges nothing, and it is never exported."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from addictsim.addiction.days.calendar import NIGHT_HOURS, local_microseconds
from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.donations import DONATION_MEASURES, Donation
from addictsim.basics import Array
from addictsim.logs import LogFacts
from addictsim.report import Cell, Table, show
from addictsim.report.charts import Panel, PlotChart, Series
from addictsim.report.charts.axes import Axis
from addictsim.report.donations import cut_sentence, cuts_table
from addictsim.report.presentation import Presentation

_HOURS, _HOUR_US = 24, 3_600_000_000
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MOST_GAPS, _DATE_TICKS = 200, 3


@dataclass(frozen=True)
class OwnUse:
    """What the private page shows."""

    facts: LogFacts
    donation: Donation
    measures: dict[str, Any]
    """The person's row of users.parquet."""
    days: Array
    """Every date from the first view to the last."""
    minutes_dh: Array
    """Day × hour."""

    @classmethod
    def of(cls, facts: LogFacts, donation: Donation, users: pl.DataFrame, stretches: pl.DataFrame) -> OwnUse:
        """From the run's tables."""
        hour = local_microseconds(stretches, facts) // _HOUR_US
        first, last = hour.min() // _HOURS, hour.max() // _HOURS
        minutes = stretches["watch_seconds"].to_numpy() / 60
        minutes_dh = np.bincount(hour - first * _HOURS, minutes, (last - first + 1) * _HOURS).reshape(-1, _HOURS)
        return cls(facts, donation, users.row(0, named=True), np.arange(first, last + 1).astype("M8[D]"), minutes_dh)

    @property
    def has_zone(self) -> bool:
        """Whether the hours are the person's own, and not those of UTC."""
        return bool(self.facts.timezone or self.facts.own_zones)

    def sentences(self) -> list[str]:
        """For the top of the page and for the command line."""
        own, night = self.measures, self.measures["night_share"]
        sentences = [
            f"From {self.days[0]} to {self.days[-1]} you watched on {own['active_days']:,} of {len(self.days):,} days, "
            f"for about {own['minutes_per_day']:,.0f} minutes on each.",
            f"That is {own['views']:,} views on {own['platform']}, and about {show(self.minutes_dh.sum() / 60)} hours.",
        ]
        if night is None:
            sentences.append("Days and hours are in UTC. For your own, add a time zone: --timezone Europe/Paris.")
        else:
            sentences.append("{:.0%} of it was between {:02}:00 and {:02}:00.".format(night, *NIGHT_HOURS))
        return [*sentences, cut_sentence(self.donation)]

    def tables(self) -> dict[str, Table]:
        """Each measure that the history gives, and the totals under other cuts."""
        rows: list[list[Cell]] = [
            [own.heading, show(self.measures[name], ".0f" if name.endswith("_days") else own.spec)]
            for name, own in DONATION_MEASURES.items()
            if self.measures[name] is not None
        ]
        return {"measures": Table({"Measure": "", "You": ""}, rows), "cuts": cuts_table(self.donation)}

    def presentation(self) -> Presentation:
        """For a notebook."""
        figures = {"by_day": self.by_day(), "by_time": self.by_time()}
        return Presentation("Your own watching", self.sentences(), self.tables(), figures)

    def by_day(self) -> PlotChart:
        """Minutes on each day, and their mean over the last week. A long history has no room between its bars."""
        minutes_d, count = self.minutes_dh.sum(1), len(self.days)
        series = [Series(range(count), minutes_d.tolist(), "bars", "sky", width=0.8 if count <= _MOST_GAPS else 1)]
        if count > WEEK:
            weekly = np.convolve(minutes_d, np.ones(WEEK) / WEEK, "valid").tolist()
            series.append(Series(range(WEEK - 1, count), weekly, colour="ink", label="Mean of the last seven days"))
        marked = [count * (2 * k + 1) // (2 * _DATE_TICKS) for k in range(_DATE_TICKS)]
        dates = Axis(ticks={day: "{0.day} {0:%b %Y}".format(self.days[day].item()) for day in marked})
        return PlotChart([Panel("Minutes on each day", dates, Axis(), series)])

    def by_time(self) -> PlotChart:
        """Minutes in each hour of the day and on each day of the week, over all days."""
        hours, minutes_h = np.arange(_HOURS), self.minutes_dh.mean(0)
        at_night = ((hours >= NIGHT_HOURS[0]) | (hours < NIGHT_HOURS[1])) & self.has_zone
        by_hour = [
            Series((hours[own] + 0.5).tolist(), minutes_h[own].tolist(), "bars", "blue" if k else "orange")
            for k, own in enumerate((at_night, ~at_night))
        ]
        clock = Axis(includes=(0, _HOURS), ticks={hour: f"{hour:02}:00" for hour in range(0, _HOURS + 1, 6)})
        weekday = pl.Series(self.days).dt.weekday().to_numpy() - 1
        totals, counts = np.bincount(weekday, self.minutes_dh.sum(1), WEEK), np.bincount(weekday, minlength=WEEK)
        by_weekday = Series(range(WEEK), (totals / counts.clip(1)).tolist(), "bars")
        return PlotChart(
            [
                Panel(f"Minutes in each hour{'' if self.has_zone else ' (UTC)'}", clock, Axis(), by_hour),
                Panel("Minutes on each day of the week", Axis(ticks=dict(enumerate(_WEEKDAYS))), Axis(), [by_weekday]),
            ]
        )
