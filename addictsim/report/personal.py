"""One person's own use, for that person alone. It judges nothing, and it is never exported."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from addictsim.addiction.days.calendar import NIGHT_HOURS, local_microseconds
from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.donations import DONATION_MEASURES, Donation
from addictsim.basics import Array
from addictsim.logs import LogFacts
from addictsim.report import Cell, Table, show
from addictsim.report.donations import cut_sentence, cuts_table
from addictsim.report.figures import panels
from addictsim.report.presentation import Presentation
from addictsim.report.rendering import BLUE, INK, as_svg

_HOURS, _HOUR_US = 24, 3_600_000_000
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MOST_BARS = 200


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

    @as_svg
    def by_day(self) -> Figure:
        """Minutes on each day, and their mean over the last week. A long history has too many days for bars."""
        figure, (axes,) = panels(1)
        minutes_d = self.minutes_dh.sum(1)
        if len(self.days) <= _MOST_BARS:
            axes.bar(self.days, minutes_d, 0.8, color=BLUE, alpha=0.45)
        else:
            axes.fill_between(self.days, minutes_d, step="mid", color=BLUE, alpha=0.35, linewidth=0)
        if len(self.days) > WEEK:
            weekly = np.convolve(minutes_d, np.ones(WEEK) / WEEK, "valid")
            axes.plot(self.days[WEEK - 1 :], weekly, color=INK, linewidth=1.2, label="Mean of the last seven days")
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=10))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        axes.set(title="Minutes on each day", xlim=(self.days[0] - 2, self.days[-1] + 2), ylim=(0, None))
        return figure

    @as_svg
    def by_time(self) -> Figure:
        """Minutes in each hour of the day and on each day of the week, over all days."""
        figure, (by_hour, by_weekday) = panels(2, gap=0.18)
        hours = np.arange(_HOURS)
        at_night = ((hours >= NIGHT_HOURS[0]) | (hours < NIGHT_HOURS[1])) & self.has_zone
        by_hour.bar(hours + 0.5, self.minutes_dh.mean(0), color=np.where(at_night, INK, BLUE))
        by_hour.set(title=f"Minutes in each hour{'' if self.has_zone else ' (UTC)'}", xlim=(0, _HOURS))
        by_hour.set_xticks(range(0, _HOURS + 1, 6), [f"{hour:02}:00" for hour in range(0, _HOURS + 1, 6)])
        weekday = pl.Series(self.days).dt.weekday().to_numpy() - 1
        totals, counts = np.bincount(weekday, self.minutes_dh.sum(1), WEEK), np.bincount(weekday, minlength=WEEK)
        by_weekday.bar(range(WEEK), totals / counts.clip(1), color=BLUE)
        by_weekday.set(title="Minutes on each day of the week")
        by_weekday.set_xticks(range(WEEK), _WEEKDAYS)
        return figure
