"""The client's answers as tables and figures. What draws them is imported when it is first used."""

from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from addictsim.arguments import checked
from addictsim.basics import InputError
from addictsim.report import Cell, Table
from addictsim.report.presentation import Presentation
from addictsim.service.messages import DaysAnswer, RunDescription, StudyStatus, WhatifAnswer
from addictsim.stats.intervals import Interval
from addictsim.studies.outcomes import OUTCOMES, OutcomeEstimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plays(pl.DataFrame):
    """A Polars table with a row for each feed."""

    def plot(self) -> Figure:  # type: ignore[override]
        """How the feeds' minutes are spread."""
        from addictsim.report.figures import histogram

        return histogram(self["minutes"].to_numpy(), "Simulated minutes a session", "feeds").figure()


class Changes(pl.DataFrame):
    """A Polars table with a row for each policy, group and outcome: its level and its change from the baseline."""

    @classmethod
    def of(cls, answer: WhatifAnswer | DaysAnswer) -> Changes:
        """From the service's answer."""
        rows = [
            (name, group, outcome, *_ends(estimate), *_ends(estimate.change))
            for name, policy in answer.policies.items()
            for group, outcomes in {"everyone": policy, **policy.groups}.items()
            for outcome, estimate in outcomes
            if isinstance(estimate, OutcomeEstimate)
        ]
        figures = dict.fromkeys(["mean", "low", "high", "change", "change_low", "change_high"], pl.Float64)
        return cls(rows, dict.fromkeys(["policy", "group", "outcome"], pl.String) | figures, orient="row")

    @checked
    def plot(self, outcome: str | None = None, group: str = "everyone") -> Figure:  # type: ignore[override]
        """Each policy's change in one outcome, by default in minutes."""
        from addictsim.addiction.days.outcomes import DAY_OUTCOMES
        from addictsim.report.figures import table_forest

        changed = self.drop_nulls("change")
        outcome = outcome or ("minutes_per_day" if "minutes_per_day" in self["outcome"] else "minutes_per_session")
        if not len(own := changed.filter(outcome=outcome, group=group)):
            column = "group" if outcome in changed["outcome"] else "outcome"
            known = ", ".join(changed[column].unique(maintain_order=True)) or "none"
            raise InputError(f"These rows have no change for that {column}. They have: {known}.")
        rows: list[list[Cell]] = [
            [policy, Interval(mean=mean, low=low, high=high)]
            for policy, mean, low, high in own.select("policy", "change", "change_low", "change_high").iter_rows()
        ]
        shown = OUTCOMES.get(outcome) or DAY_OUTCOMES[outcome]
        return table_forest(Table({"Policy": "", f"Change in {shown.heading.lower()}": shown.spec}, rows)).figure()


def _ends(interval: Any) -> tuple[float | None, ...]:
    return (interval.mean, interval.low, interval.high) if interval else (None,) * 3


def presented[Answer: (RunDescription, StudyStatus)](answer: Answer) -> Answer:
    """A description or a status that shows itself as a table."""
    return answer.shown_by(partial(_present, answer))


def _present(answer: RunDescription | StudyStatus) -> Presentation:
    if isinstance(answer, StudyStatus):
        columns = {"Id": "", "State": "", "Progress": ".0%", "Error": ""}
        return Presentation("Study", [], {"status": Table(columns, [[value for _, value in answer]])})
    fields = dict(answer) | {"findings": answer.findings.headline}
    rows: list[list[Cell]] = [
        [name, ", ".join(value) if isinstance(value, list | dict) else str(value)] for name, value in fields.items()
    ]
    return Presentation("The served run", [], {"run": Table({"Field": "", "Value": ""}, rows)})
