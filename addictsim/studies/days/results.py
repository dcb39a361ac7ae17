"""What a study over days found, as whatif.json stores it. Its labels and groups were checked when it was made."""

from typing import Literal

from pydantic import ConfigDict, Field

from addictsim.basics import Record
from addictsim.stats.intervals import Interval
from addictsim.studies import StudyConfig
from addictsim.studies.outcomes import OutcomeEstimate

BASELINE, MINORS = "logged", "minors"
Source = Literal["luck", "experiment", "unknown"]


class Cause(Interval):
    """Rebound or habit: the value that a study plays, and the range that its intervals span."""

    source: Source
    is_open: bool = False
    """The evidence leaves a wide range, which may end at an assumed bound."""


class Causes(Record):
    """All that a policy acts through, apart from its own cut."""

    rebound: Cause
    habit: Cause
    """Apart from rebound."""
    habit_kept: float = 0.8
    """What each day leaves of a habit."""
    take_up: dict[str, Interval] = {}
    """By kind of policy, where an experiment measured it: the share of prompts taken, or of users who comply."""


class Parts(Record):
    """A change in minutes a day, by its cause. The three means add up to it."""

    cut: Interval
    """What the policy would do if nobody came more or less often."""
    rebound: Interval
    habit: Interval


class DayOutcomes(Record):
    """Each of `DAY_OUTCOMES` under its own name, over all days. One that the log cannot give is null."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, OutcomeEstimate | None] = Field(init=False)

    users: int
    parts: Parts | None = None
    by_day: dict[str, list[OutcomeEstimate]] = {}

    def __getitem__(self, outcome: str) -> OutcomeEstimate | None:
        return self.__pydantic_extra__.get(outcome)

    def change(self, outcome: str) -> Interval | None:
        """From the baseline."""
        estimate = self[outcome]
        return estimate.change if estimate else None


class DayPolicy(DayOutcomes):
    """One policy's outcomes for everyone, and for the group that it applies to and for minors."""

    label: str
    assumptions: list[str] = []
    groups: dict[str, DayOutcomes] = {}


class DayComparison(Record):
    """Policies played on the same forecast days, with the same random draws."""

    policies: dict[str, DayPolicy]
    """By the name as it was typed. The first is the baseline."""


class DayStudy(Record):
    """whatif.json, for a study with --days."""

    config: StudyConfig
    seed: int
    days: int
    baseline: str = BASELINE
    users: int
    plays: int
    """Of each user."""
    group: str = ""
    """The conditions that pick the users whom the policies apply to, as they may be shown."""
    causes: Causes
    simulators: dict[str, DayComparison]
    """By the simulator that played the feeds. Limits and curfews do not depend on it, and stand under the first."""
    untestable: dict[str, str] = {}
    """Why each policy that is missing cannot be tested, by its label."""
    withheld: dict[str, str] = {}
    notes: list[str] = []

    @property
    def main(self) -> DayComparison:
        """That of the first simulator."""
        return next(iter(self.simulators.values()))
