"""Several audits side by side: whether they differ, by how much, and in what they are not alike."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import NormalDist
from typing import Any, NamedTuple

from addictsim.addiction.days.measures import MEASURES, measures_in
from addictsim.addiction.findings import Audit
from addictsim.report import Cell, Table, days, figures, show
from addictsim.report.audit_tables import effect_of, peak_cell
from addictsim.report.charts import Chart, Column, RowChart, colour_of
from addictsim.report.charts.axes import axis_for
from addictsim.report.first_page import words
from addictsim.report.first_page.findings import log_marks
from addictsim.report.first_page.gaps import carryover_gap
from addictsim.report.sharing import is_few, public_audit, public_settings
from addictsim.stats.intervals import Interval


class _Measure(NamedTuple):
    heading: str
    spec: str
    of: Callable[[Audit], Interval | None]

    def say(self, value: Interval | float, is_gap: bool = False) -> str:
        """Minutes, a percentage, or the points between two percentages."""
        if self.spec.endswith("%"):
            return show(value, self.spec.replace("%", "pt") if is_gap else self.spec)
        return f"{show(value, self.spec)} minutes" if self.heading.startswith("Minutes") else show(value, self.spec)


def _lengthening(audit: Audit) -> Interval | None:
    """Only where there is a verdict, or where nothing but the log's size is lacking."""
    effect = None if carryover_gap(audit) and not audit.carryover.views_needed else effect_of(audit.carryover)
    return effect and words.lengthening(effect)


_MEASURES = (
    _Measure("Lengthening of the next view", "z.1%", _lengthening),
    _Measure("Minutes on a day of use", ".1f", lambda audit: audit.usage.minutes_per_day),
    _Measure("Share of time at night", ".1%", lambda audit: audit.usage.night_share),
    _Measure("Days of use over an hour", ".1%", lambda audit: audit.usage.over_60_share),
    _Measure("Sessions on a day of use", ".2f", lambda audit: audit.usage.sessions_per_day),
    _Measure("Minutes next week for a minute today", "z.2f", lambda audit: audit.habit.interval),
)
_CHARTED = 4
_SETTINGS: dict[str, Callable[[Audit], object]] = {
    "the rows selected by --where": lambda audit: " and ".join(audit.source.filters) or "all",
    "the time zone": lambda audit: (
        "each user's own" if audit.source.own_zones else audit.source.timezone or "not given"
    ),
    "σ": lambda audit: audit.settings.sigma,
    "the stock's form": lambda audit: audit.settings.stock,
    "the cap on completion": lambda audit: "on" if audit.settings.cap_completion else "off",
    "shrinkage": lambda audit: "on" if audit.settings.shrink else "off",
    "the click label": lambda audit: "from watch time" if audit.source.click_derived else "the log's own",
    "the watch time": lambda audit: "gaps between events" if audit.source.watch_from_gaps else "logged",
    "a row": lambda audit: "a view" if audit.source.has_videos else "a session",
    "the feed": lambda audit: "a sample" if audit.quality.sampled_feed else "whole",
    "the data": lambda audit: "synthetic" if audit.source.synthetic else "real",
}
_SETTING_NAMES = {
    "min_views": "the minimum views of a user (--min-views)",
    "sessions.gap_minutes": "the pause that ends a session, in minutes (--gap-minutes)",
}


class Gap(NamedTuple):
    """One figure in two runs."""

    measure: _Measure
    run: str
    other: str
    levels: tuple[float, float]
    difference: Interval
    """The run's figure less the other's. The intervals of all gaps hold together at 95% (Bonferroni)."""


def _difference(own: Interval, other: Interval, among: int) -> Interval:
    """Of two separate samples, by the method of variance estimates recovery, which keeps a lopsided interval so."""
    wider = NormalDist().inv_cdf(1 - 0.025 / among) / NormalDist().inv_cdf(0.975)
    below = math.hypot(own.mean - own.low, other.high - other.mean)
    above = math.hypot(own.high - own.mean, other.mean - other.low)
    gap = own.mean - other.mean
    return Interval(mean=gap, low=gap - wider * below, high=gap + wider * above)


@dataclass(frozen=True)
class Comparison:
    """Shareable audits by name, and each one's further settings that ought to be alike."""

    audits: dict[str, Audit]
    settings: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, audits: dict[str, Audit], settings: dict[str, dict[str, Any]] | None = None) -> Comparison:
        """From the stored audits."""
        return cls({name: public_audit(audit) for name, audit in audits.items()}, settings or {})

    @property
    def synthetic(self) -> list[str]:
        """The runs of synthetic logs."""
        return [name for name, audit in self.audits.items() if audit.source.synthetic]

    @cached_property
    def described(self) -> dict[str, Audit]:
        """The runs whose figures may be shown."""
        return {name: audit for name, audit in self.audits.items() if not audit.quality.too_thin}

    def scope(self, name: str) -> str:
        """A run's period, and its filter and other marks."""
        audit = self.audits[name]
        return ". ".join([*([] if is_few(audit) else [words.period(audit)]), *log_marks(audit)])

    @cached_property
    def gaps(self) -> list[Gap]:
        """Of each later run from each earlier one, in every figure that both have."""
        pairs = [
            (measure, run, other, own, theirs)
            for measure in _MEASURES
            for other, run in combinations(self.described, 2)
            if (own := measure.of(self.audits[run])) and (theirs := measure.of(self.audits[other]))
        ]
        return [
            Gap(measure, run, other, (own.mean, theirs.mean), _difference(own, theirs, len(pairs)))
            for measure, run, other, own, theirs in pairs
        ]

    @property
    def headline(self) -> str:
        """Whether the runs differ."""
        if not self.gaps:
            return "These runs have no figure in common, so they cannot be compared"
        differing = dict.fromkeys(gap.measure.heading.lower() for gap in self.gaps if words.is_clear(gap.difference))
        if len(differing) > 2:
            return f"These runs differ in {len(differing)} of {len({gap.measure for gap in self.gaps})} figures"
        return (
            f"These runs differ in {words.listed(list(differing))}" if differing else "These runs do not clearly differ"
        )

    def findings(self) -> list[str]:
        """The largest clear gap in each figure, and then how large a gap the other figures leave open."""
        sentences, alike = [], []
        for measure in dict.fromkeys(gap.measure for gap in self.gaps):
            own, say = [gap for gap in self.gaps if gap.measure == measure], measure.say
            if not (clear := [gap for gap in own if words.is_clear(gap.difference)]):
                widest = max(max(-gap.difference.low, gap.difference.high) for gap in own)
                runs = dict.fromkeys(f"“{name}”" for gap in own for name in (gap.other, gap.run))
                among = "" if len(runs) == len(self.audits) else f" between {words.listed(list(runs))}"
                alike.append(f"{measure.heading.lower()}{among} (any gap is at most {say(widest, is_gap=True)})")
                continue
            _, run, other, (level, theirs), gap = max(clear, key=lambda gap: abs(gap.difference.mean))
            least, most = (say(end, is_gap=True) for end in sorted([abs(gap.low), abs(gap.high)]))
            size = f"{say(abs(gap.mean), is_gap=True)} {'higher' if gap.mean > 0 else 'lower'}"
            levels = f"{say(level)} in “{run}” against {say(theirs)} in “{other}”"
            sentences.append(
                f"{measure.heading}: {levels}, which is {size} (likely {least.partition(' ')[0]} to {most})."
            )
        return sentences + ([f"No clear difference in {'; '.join(alike)}."] if alike else [])

    def run_sentences(self) -> Iterator[str]:
        """What each run is of, and its verdict."""
        for name, audit in self.audits.items():
            label = f"{name} (synthetic)" if audit.source.synthetic else name
            label += "" if is_few(audit) else f", {words.period(audit)}"
            if filters := audit.source.filters:
                label += f", only the rows that --where selected, with {' and '.join(filters)}"
            if audit.quality.too_thin:
                yield f"{label}: too thin to audit."
            elif not audit.source.has_videos:
                yield f"{label}: no videos, so carry-over is inconclusive."
            else:
                yield f"{label}: carry-over is {audit.carryover.verdict}."

    @cached_property
    def unlike(self) -> dict[str, dict[str, str]]:
        """Each setting that is not the same in every run, with each run's value."""
        audits = {name: audit for name, audit in self.audits.items() if not is_few(audit)}
        settings = {name: public_settings(own) for name, own in self.settings.items()}
        values = {label: {name: str(read(own)) for name, own in audits.items()} for label, read in _SETTINGS.items()}
        for key in dict.fromkeys(key for own in settings.values() for key in own):
            values[_SETTING_NAMES.get(key, key)] = {name: own.get(key, "none") for name, own in settings.items()}
        return {label: by_run for label, by_run in values.items() if len(set(by_run.values())) > 1}

    def unlike_sentence(self) -> str:
        """Empty where the runs are alike."""
        listed = "; ".join(self.unlike)
        return listed and f"These runs are not like for like. They differ in: {listed}."

    def sentences(self) -> list[str]:
        """For the command line."""
        return [*filter(None, [f"{self.headline}.", *self.findings(), self.unlike_sentence(), *self.run_sentences()])]

    def figures(self) -> dict[str, Chart]:
        """The main figures of each run, and the curves of those that have one."""
        names, found = list(self.described), dict[str, Chart]()
        colours = [colour_of(k) for k in range(len(names))]
        columns = [
            Column(own.heading, values, axis_for(own.spec), colours)
            for own in _MEASURES[:_CHARTED]
            if any(values := [own.of(audit) for audit in self.described.values()])
        ]
        if columns:
            found["findings"] = RowChart(names, columns, [self.scope(name) for name in names])
        if curves := {name: audit.curve for name, audit in self.audits.items() if audit.curve}:
            found["curves"] = figures.compared_curves(curves)
        return found

    def tables(self) -> dict[str, Table]:
        """Those that have rows. Most have one for each run, so that any number of runs fits the page."""
        tables = _by_run(self.audits) | {"differences": self._differences()}
        return {name: table for name, table in tables.items() if table.rows}

    def _differences(self) -> Table:
        rows: list[list[Cell]] = []
        for measure, run, other, levels, gap in self.gaps:
            scale, unit = (100, ", % (the difference in points)") if measure.spec.endswith("%") else (1, "")
            scaled = Interval(**{end: scale * value for end, value in gap})
            verdict = "differs" if words.is_clear(gap) else "no clear difference"
            rows.append([measure.heading + unit, run, other, *(scale * own for own in levels), scaled, verdict])
        numbers = {"Its figure": "z.2f", "The other's": "z.2f", "Difference": "+z.2f", "Verdict": ""}
        return Table({"Figure": "", "Run": "", "Against": ""} | numbers, rows, sectioned=True)


def _by_run(audits: dict[str, Audit]) -> dict[str, Table]:
    logs: list[list[Cell]] = []
    verdicts: list[list[Cell]] = []
    curves: list[list[Cell]] = []
    usage: dict[str, list[list[Cell]]] = {own.table: [] for own in MEASURES.values()}
    across_days: list[list[Cell]] = []
    for name, audit in audits.items():
        limits = ", ".join(caution.kind for caution in audit.quality.cautions)
        counts: list[Cell] = [words.period(audit), audit.users, audit.sessions, audit.views]
        filters = " and ".join(audit.source.filters)
        logs.append([name, *([None] * 4 if is_few(audit) else counts), filters or None, limits or None])
        if audit.quality.too_thin:
            verdicts.append([name, "too thin to audit", None, None, None])
            continue
        test, pooled = audit.carryover, audit.pooled
        shuffled = audit.robustness.shuffled if audit.robustness else None
        verdicts.append([name, test.verdict, effect_of(test), effect_of(test.long_memory), test.power])
        if audit.source.has_videos:
            curves.append([name, *pooled.intervals.values(), shuffled.w if shuffled else None, peak_cell(pooled.peak)])
        for table, rows in usage.items():
            rows.append([name, *(getattr(audit.usage, figure) or "withheld" for figure in measures_in(table))])
        change, habit = audit.trend.change_per_week if audit.trend else None, audit.habit
        across_days.append([name, habit.verdict, habit.interval, audit.rebound.interval, change])
    return {
        "carryover": Table(
            {"Run": "", "Verdict": "", "Carry-over": "z.3f", "Long memory": "z.3f", "Power": ".0%"}, verdicts
        ),
        "pooled": Table(
            {"Run": "", "a": "z.2f", "b": "z.2f", "w": "z.3f", "Shuffled w": "z.3f", "Peak seconds": ",.0f"}, curves
        ),
        **{table: Table({"Run": ""} | days.measure_columns(table), rows) for table, rows in usage.items()},
        "habit": Table(
            {"Run": "", "Habit verdict": "", "Habit": "z.2f", "Rebound": "z.2f", "Weekly change in minutes": "+z.2f"},
            across_days,
        ),
        "logs": Table(
            dict.fromkeys(("Run", "Period", "Users", "Sessions", "Views", "Only rows with", "Limits"), ""), logs
        ),
    }
