"""From the arms' sums to an experiment's findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import stdtrit

from addictsim.addiction.days.outcomes import WEEK
from addictsim.addiction.days.verdicts import habit_verdict
from addictsim.basics import InputError
from addictsim.experiments import ExperimentConfig
from addictsim.experiments.arms import NO_END, as_date
from addictsim.experiments.guards import run_guards
from addictsim.experiments.limits import Limit
from addictsim.experiments.moments import ALPHA, Contrast, Estimate, Metric, Moments, anytime_alpha
from addictsim.experiments.results import (
    Arm,
    Compliance,
    Effect,
    Experiment,
    Group,
    MeasuredHabit,
    Period,
    Week,
    closer,
)
from addictsim.experiments.sums import (
    ALL,
    BEYOND,
    COMPLIED,
    MINUTES,
    PAST,
    RETURNED,
    USE_BANDS,
    USE_BEFORE,
    ArmSums,
    Design,
)
from addictsim.experiments.windows import PERIODS
from addictsim.stats import add
from addictsim.stats.intervals import Interval, holm, p_value
from addictsim.stats.small_groups import MIN_USERS, shown_groups

HABIT_KEPT = 0.75
"""The share of a habit that is assumed to be left after one day."""
_STRONG = 4.0
"""A change is divided by only if it is this many standard errors from zero."""


@dataclass(frozen=True)
class Comparison:
    """One treated arm and the control."""

    design: Design
    adjust: str
    control: ArmSums
    treated: ArmSums
    limit: Limit | None = None

    @property
    def running(self) -> bool:
        """Whether the log stops before the end."""
        return bool(self.design.assignment.end.max() > self.design.windows.last_day)

    def alpha(self, period: Period, tests: int = 1) -> float:
        """The error that each of this many intervals may have today."""
        return (anytime_alpha(self._looks(period)) if self.running else ALPHA) / tests

    def _looks(self, period: Period) -> int:
        """Days on which one could have looked so far."""
        assignment, windows = self.design.assignment, self.design.windows
        last = min(int(assignment.end.max()), windows.last_day)
        return windows.days["after"] if period == "after" else last - int(assignment.start.min()) + 1

    def contrast(self, pair: tuple[Moments, Moments], window: int, measure: int = 0) -> Contrast | None:
        """Adjusted for the same measure before the start."""
        windows = self.design.windows
        covariates = windows.covariates(self.adjust, min(own.users for own in pair) * 2, measure)
        return Contrast.of(*pair, windows.metric(window, measure=measure), covariates)

    def joint(self, measure: int, window: int) -> Contrast | None:
        """Of a measure in `ArmSums.joint`, so that it can be combined with the others there."""
        if measure >= BEYOND and self.limit:
            measure += 2 * self.design.limits.index(self.limit)
        return self.contrast((self.control.joint, self.treated.joint), window, measure)

    def users(self, window: int, pair: tuple[Moments, Moments]) -> int:
        """About how many users of the smaller side have days in a window. It is never too high."""
        (count,) = self.design.windows.metric(window).counts
        return min(round(own.products_cc[0, count] ** 2 / (own.products_cc[count, count] or 1)) for own in pair)

    def effects(
        self,
        control: Mapping[str, Moments],
        treated: Mapping[str, Moments],
        period: Period,
        window: int,
        tests: int = 1,
    ) -> dict[str, Effect]:
        """Every outcome that both sides have in a window."""
        found, alpha = {}, self.alpha(period, tests)
        if self.users(window, (control[MINUTES], treated[MINUTES])) < MIN_USERS:
            return {}
        for name, pair in ((name, (control[name], treated[name])) for name in control if name in treated):
            if self.users(window, pair) < MIN_USERS / 4 or not (adjusted := self.contrast(pair, window)):
                continue
            plain = Contrast.of(*pair, self.design.windows.metric(window)) or adjusted
            change, unadjusted = adjusted.change, plain.change
            found[name] = Effect(
                mean=adjusted.treated.value,
                control=adjusted.control.value,
                change=change.interval(alpha),
                relative=adjusted.relative(alpha),
                anytime=change.interval(anytime_alpha(self._looks(period)) / tests),
                p_value=change.p_value,
                unadjusted=unadjusted.interval(alpha),
                variance_cut=1 - (change.error / unadjusted.error) ** 2 if unadjusted.error else 0.0,
            )
        return found

    def weeks(self) -> list[Week]:
        """Each week that enough users have reached."""
        both, weeks = (self.control.outcomes, self.treated.outcomes), []
        for period in PERIODS:
            for number, window in enumerate(self.design.windows.weeks(period), 1):
                if outcomes := self.effects(*both, period, window):
                    users = self.users(window, (both[1][MINUTES], both[1][MINUTES]))
                    weeks.append(Week(period=period, week=number, users=users, outcomes=outcomes))
        return weeks

    def trend(self) -> Interval | None:
        """The last whole week's change in minutes, less the first's."""
        weeks = self.design.windows.weeks("during")[: self.design.windows.days["during"] // WEEK]
        pair = self.control.joint, self.treated.joint
        reached = [self.joint(ALL, window) for window in weeks if self.users(window, pair) >= MIN_USERS]
        if len(reached) < 2 or not (reached[0] and reached[-1]):
            return None
        return (reached[-1].change - reached[0].change).interval(self.alpha("during"))

    def groups(self) -> list[Group]:
        """Those that may be shown, with Bonferroni's intervals, and Holm's test of each against the others."""
        labels = {name: levels.names for name, levels in self.design.groups.items()} | {USE_BEFORE: USE_BANDS}
        sides, shown = (self.control.groups, self.treated.groups), []
        for attribute, names in labels.items():
            users = [
                [own[attribute, code][MINUTES].users if (attribute, code) in own else 0 for own in sides]
                for code in range(-1, len(names))
            ]
            allowed = shown_groups(users[1:], users[0])
            codes = [code for code, own in enumerate(allowed) if own and min(users[code + 1]) >= MIN_USERS]
            shown += [(attribute, code) for code in codes if len(codes) > 1]
        differs = holm(np.array([self._against_the_rest(key, shown) for key in shown])) < self.alpha("during")
        groups = []
        for key, is_apart in zip(shown, differs.tolist(), strict=True):
            pair = sides[0][key], sides[1][key]
            periods = {period: self.effects(*pair, period, window, len(shown)) for period, window in PERIODS.items()}
            named = {"attribute": key[0], "group": labels[key[0]][key[1]], "users": pair[1][MINUTES].users}
            groups.append(Group.model_validate(named | periods | {"differs": is_apart}))
        return groups

    def _against_the_rest(self, key: tuple[str, int], shown: list[tuple[str, int]]) -> float:
        sides, others = (self.control.groups, self.treated.groups), [k for k in shown if k[0] == key[0] and k != key]
        pooled = ([reduce(add, (side[k][MINUTES] for k in keys)) for side in sides] for keys in ([key], others))
        own, rest = (self.contrast((control, treated), PERIODS["during"]) for control, treated in pooled)
        if not (own and rest):
            return 1.0
        gap, freedom = own.change.value - rest.change.value, min(own.change.freedom, rest.change.freedom)
        return p_value(gap, float(np.hypot(own.change.error, rest.change.error)), freedom + 1)

    def take_up(self) -> Estimate | None:
        """From the table's `complied`, or else from how much less often the limit was passed."""
        during = PERIODS["during"]
        if self.design.assignment.complied is not None:
            metric = self.design.windows.metric(during, measure=COMPLIED)
            stated = Contrast.of(self.control.joint, self.treated.joint, metric)
            # A control user has nothing to comply with, whatever the table says of them.
            return stated and stated.treated
        past = self.joint(PAST, during) if self.limit else None
        return (past.treated / past.control).scaled(-1, 1) if past and is_strong(past.control) else None

    def compliance(self) -> Compliance:
        """The take-up, what it implies for those who complied, and how much of the cut came back."""
        alpha, take_up, minutes = self.alpha("during"), self.take_up(), self.joint(ALL, PERIODS["during"])
        beyond = self.joint(BEYOND, PERIODS["during"]) if self.limit else None
        found = {}
        if take_up:
            found["take_up"] = Interval(**{name: np.clip(value, 0, 1) for name, value in take_up.interval(alpha)})
        if minutes and take_up and take_up.value > 0 and is_strong(take_up):
            found["effect_on_compliers"] = _quotient(minutes.change, take_up, alpha)
        if minutes and beyond and is_strong(beyond.change) and beyond.change.value < 0:
            found["rebound"] = _quotient(beyond.change - minutes.change, beyond.change, alpha)
        return Compliance(**found)

    def stretch(self) -> float | None:
        """The arm's minutes a session over the control's."""
        pair = self.control.outcomes["minutes_per_session"], self.treated.outcomes["minutes_per_session"]
        found = self.contrast(pair, PERIODS["during"])
        return found and found.treated.value / found.control.value

    def lost_users(self) -> bool:
        """Whether fewer of the arm's users than of the control's were active after the end."""
        windows = self.design.windows
        returned, everyone = (windows.metric(PERIODS["after"], measure=own).counts for own in (RETURNED, ALL))
        share = Contrast.of(self.control.joint, self.treated.joint, Metric(returned, everyone))
        return bool(share and share.change.interval().high < 0)

    def habit(self) -> MeasuredHabit:
        """Users who left for good also lower the minutes after the end, and that is no habit."""
        windows, pair = self.design.windows, (self.control.joint, self.treated.joint)
        if not windows.days["after"] or self.users(week := windows.weeks("after")[0], pair) < MIN_USERS:
            return MeasuredHabit.unknown("The log has no whole day after the experiment's end.")
        among_returning = self.lost_users()
        during, after = (self.joint(RETURNED if among_returning else ALL, own) for own in (PERIODS["during"], week))
        if not (during and after and is_strong(during.change)):
            whose = " of the users whom it did not drive away" if among_returning else ""
            return MeasuredHabit.unknown(f"The arm did not change the minutes{whose} enough to show what persists.")
        # Until a week has passed, the figure changes from day to day.
        alpha = anytime_alpha(windows.days["after"]) if windows.days["after"] < WEEK else self.alpha("after")
        persists = _quotient(after.change, during.change, alpha)
        low, effect, high = np.array([persists.low, persists.mean, persists.high]) / persistence(windows.days)
        verdict = habit_verdict(low, high)
        reason = "It comes from an experiment: the arms were compared in the week after its end."
        return MeasuredHabit(
            effect=effect,
            low=low,
            high=high,
            verdict=verdict,
            reason=reason + (" Too few users took part to settle it." if verdict == "inconclusive" else ""),
            first_stage_f=(during.change.value / during.change.error) ** 2 if during.change.error else None,
            users=sum(own.users for own in pair),
            persists=persists,
            among_returning=among_returning,
        )


def _quotient(top: Estimate, bottom: Estimate, alpha: float) -> Interval:
    """Fieller's interval, which is Anderson and Rubin's for one instrument. `bottom` must be clearly away from zero."""
    squared = min(stdtrit(bottom.freedom, 1 - alpha / 2), 0.99 * _STRONG) ** 2
    a = bottom.value**2 - squared * bottom.error**2
    b = top.value * bottom.value - squared * top.covariance(bottom)
    half = np.sqrt(max(b**2 - a * (top.value**2 - squared * top.error**2), 0)) / a
    return Interval(mean=top.value / bottom.value, low=b / a - half, high=b / a + half)


def persistence(days: Mapping[Period, int]) -> float:
    """The share of a steady change in minutes that a habit of 1 leaves in the days after it, up to a week."""
    days_after = min(days["after"], WEEK)
    built, fading = 1 - HABIT_KEPT ** days["during"], (1 - HABIT_KEPT**days_after) / (1 - HABIT_KEPT**WEEK)
    return built * fading / (1 - HABIT_KEPT) / days_after


def is_strong(estimate: Estimate) -> bool:
    """Whether an estimate is far enough from zero to be divided by."""
    return abs(estimate.value) > _STRONG * estimate.error


def conclude(comparisons: Mapping[str, Comparison], config: ExperimentConfig, notes: Sequence[str] = ()) -> Experiment:
    """The guards, and then every effect. `notes` are those on the log."""
    first = next(iter(comparisons.values()))
    assignment, windows = first.design.assignment, first.design.windows
    sums = [first.control, *(own.treated for own in comparisons.values())]
    users, seen, notes = len(assignment.keys), sum(own.seen for own in sums), [*notes, *assignment.notes]
    if seen < MIN_USERS:
        raise InputError("Next to none of the assigned users is in the log. Write ids alike in both (007 is not 7).")
    if seen < users:
        notes.append(f"{users - seen:,} of the {users:,} assigned users are nowhere in the log, and count with zeros.")
    if assignment.start.min() < windows.first_day:
        notes.append(f"The log begins on {as_date(windows.first_day)}, so the experiment's earlier days are missing.")
    if config.cap_minutes:
        notes.append(f"No user counts with more than {config.cap_minutes:g} minutes on one day.")
    guards = run_guards(sums, windows, assignment.shares(config.split), bool(config.split), assignment.in_two_arms)
    broken, policies = any(guard.passed is False for guard in guards), assignment.by_arm(config.policies, "--policy")

    periods = {
        name: {
            period: own.effects(own.control.outcomes, own.treated.outcomes, period, w) for period, w in PERIODS.items()
        }
        for name, own in comparisons.items()
    }
    if not all(own["during"] for own in periods.values()):
        days = f"{as_date(windows.first_day)} to {as_date(windows.last_day)}"
        raise InputError(f"Too few users have a day of the experiment in the log ({days}): check --start and --end.")
    minutes = [own["during"][MINUTES] for own in periods.values()]
    are_clear = holm(np.array([own.p_value for own in minutes])) < first.alpha("during")
    arms = {}
    for (name, own), effect, is_clear in zip(comparisons.items(), minutes, are_clear, strict=True):
        verdict = ("more minutes" if effect.change.mean > 0 else "fewer minutes") if is_clear else "no clear change"
        found: dict[str, object] = {
            "users": own.treated.joint.users,
            "policy": policies.get(name),
            "verdict": None if broken else verdict,
        }
        found |= {"weeks": own.weeks(), "trend": own.trend(), "groups": own.groups(), "compliance": own.compliance()}
        habit = MeasuredHabit.unknown("The experiment is broken.") if broken else own.habit()
        arms[name] = Arm.model_validate(found | periods[name] | {"habit": habit})
    end = int(assignment.end.max())
    return Experiment(
        control=assignment.names[0],
        control_users=first.control.joint.users,
        start=as_date(assignment.start.min()),
        end=None if end == NO_END else as_date(end),
        staggered=bool(np.ptp(assignment.start)),
        running=first.running,
        days=windows.days,
        adjusted=config.adjust != "none" and bool(assignment.start.max() > windows.first_day),
        guards=guards,
        broken=broken,
        arms=arms,
        habit=closer(*(arm.habit for arm in arms.values())),
        notes=notes,
    )
