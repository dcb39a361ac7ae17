"""experiment.json and plan.json."""

import math
from datetime import date
from typing import Literal, NamedTuple

from addictsim.addiction.days.verdicts import Habit
from addictsim.basics import Record
from addictsim.stats.intervals import Interval

Period = Literal["during", "after"]


class Effect(Record):
    """One outcome in one arm, against the control. Both levels are adjusted for use before the start."""

    mean: float
    control: float
    change: Interval
    """While the experiment is running, this is as wide as `anytime`."""
    relative: Interval | None
    """The change as a share of the control's level."""
    anytime: Interval
    """Holds on every day at once, however often one looks."""
    p_value: float
    """For one look at one outcome, with no correction."""
    unadjusted: Interval
    variance_cut: float
    """The share of the variance of the change that the adjustment removed."""


class Week(Record):
    """The effects in one week of a period, counted from each user's own start or end."""

    period: Period
    week: int
    users: int
    outcomes: dict[str, Effect]


class Group(Record):
    """The effects in one group. For each outcome, the intervals hold for all of an arm's groups at once."""

    attribute: str
    group: str
    users: int
    during: dict[str, Effect]
    after: dict[str, Effect]
    differs: bool = False
    """Its change in minutes during the experiment clearly differs from that of the attribute's other users."""


class MeasuredHabit(Habit):
    """What was left of an arm's change in minutes in the week after its end, in the audit's terms."""

    persists: Interval | None = None
    """The change in that week as a share of the change during the experiment."""
    among_returning: bool = False
    """The arm lost users, so only those who were active after the end count."""


class Compliance(Record):
    """How users met an arm's limit or prompt."""

    take_up: Interval | None = None
    """The share of users who complied, or else the share of the times that they would have gone past it."""
    effect_on_compliers: Interval | None = None
    """The change in minutes a day, over the take-up. It assumes that those who ignore the limit are not moved by it."""
    rebound: Interval | None = None
    """The share of the minutes cut that came back. Below zero, use fell by more than the cut."""


class Arm(Record):
    """One treated arm against the control, over all assigned users and all days."""

    users: int
    policy: str | None = None
    verdict: Literal["fewer minutes", "more minutes", "no clear change"] | None
    """Null if a guard failed. It allows for the number of arms."""
    during: dict[str, Effect]
    after: dict[str, Effect]
    """Empty until a whole day has passed since the end."""
    weeks: list[Week]
    trend: Interval | None = None
    """The change in minutes a day in the experiment's last whole week, less that in its first."""
    groups: list[Group]
    compliance: Compliance = Compliance()
    habit: MeasuredHabit


class Guard(Record):
    """One check that an experiment can be believed."""

    name: Literal["ratio of the arms", "balance before the start", "users in two arms", "extreme users"]
    passed: bool | None
    """Null where the log does not allow the check."""
    text: str


class Prediction(Record):
    """A change in minutes a day that the simulator predicted without the arm's rows, beside what happened."""

    arm: str
    policy: str
    period: Period
    predicted: Interval
    observed: Interval
    """After the end, both are of the first week."""
    at_take_up: float | None = None
    """What it would have predicted, had it known the take-up."""
    agrees: bool
    """The difference is within what the two intervals allow."""


class Calibration(Record):
    """The causal numbers with which the simulator reproduces an experiment. Later studies use them."""

    rebound: Interval | None
    habit: Interval | None
    """Apart from rebound. Both are null where no arm changed minutes enough to say anything of them."""
    take_up: dict[str, Interval]
    """By the kind of policy."""
    fits: bool = True
    """False where no values reproduce the experiment. They are then not used."""


class Experiment(Record):
    """experiment.json."""

    control: str
    control_users: int
    start: date
    """The earliest, where users have their own."""
    end: date | None
    """The latest."""
    staggered: bool
    running: bool
    """The log stops before the end."""
    days: dict[Period, int]
    adjusted: bool
    guards: list[Guard]
    broken: bool
    """A guard failed. The figures are kept here to find the fault, but are not shown or used."""
    arms: dict[str, Arm]
    habit: MeasuredHabit
    """That of the arm which measures it best."""
    notes: list[str] = []
    track_record: list[Prediction] = []
    calibration: Calibration | None = None


class Size(Record):
    """The users that two equal arms need in all, for an experiment of one length. Null where no number would do."""

    days: int
    change: float
    """In minutes a day."""
    users: int | None
    change_after: float | None = None
    """In the week after the end."""
    users_for_habit: int | None = None


class Plan(Record):
    """plan.json."""

    policy: str | None
    power: float
    habit: float
    habit_assumed: bool
    log_users: int
    sizes: list[Size]


class Experiments(NamedTuple):
    """What a run holds of experiments."""

    measured: Experiment | None = None
    plan: Plan | None = None


NO_EXPERIMENTS = Experiments()


def closer[Own: Habit](*habits: Own) -> Own:
    """The habit with the narrowest interval, or else the first."""
    return min(habits, key=lambda own: own.interval.high - own.interval.low if own.interval else math.inf)
