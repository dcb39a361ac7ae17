"""Hold the simulator over days to an experiment: predict each arm, and then find the causes that reproduce it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.special import chdtri

from addictsim.basics import Array
from addictsim.experiments.effects import Comparison, is_strong
from addictsim.experiments.moments import Estimate
from addictsim.experiments.results import Calibration, Period, Prediction
from addictsim.experiments.sums import ALL, BEYOND, RETURNED
from addictsim.experiments.windows import PERIODS
from addictsim.simulators.days.forecast import MEMBERS, DaySimulator
from addictsim.simulators.days.history import Past
from addictsim.simulators.days.loop import Limits, Plays, Response
from addictsim.simulators.days.schedules import RealDays
from addictsim.stats.intervals import Interval, critical_value
from addictsim.stats.small_groups import MIN_USERS
from addictsim.studies.days.policies import DayArm
from addictsim.studies.days.results import Causes
from addictsim.studies.days.study import MODEL_SHARE

_PLAYED_DAYS = 200_000
_REBOUNDS, _HABITS = np.linspace(0, 1, 4), np.array([-0.5, -0.2, 0, 0.2, 0.5, 1])
_TAKE_UPS = np.array([0, 0.1, 0.25, 0.5, 1])
_REBOUND_SPREAD, _HABIT_SPREAD = 0.5, 0.35
"""Of their priors, around none."""
_TAKE_UP_ERROR = 0.02
"""How far what a log shows of the take-up may be from the take-up."""
_AFTER_SHARE = 0.2
"""The model's error in what persists, as a share of that. It assumes how fast a habit fades."""
_DRAWS = 100_000
_MISFIT_CHANCE = 0.001


@dataclass(frozen=True)
class Replays:
    """Forecast days of an experiment's users, on which any policy can be tried with the same random draws."""

    plays: list[Plays]
    policy_days: list[Array]
    """Both are by member."""
    after_days: int
    natural_m2: Array
    """The minutes with no policy, by member: during the experiment, and after it."""

    @classmethod
    def of(
        cls, simulator: DaySimulator, past: Past, users: Array, policy_days: Array, after_days: int, seed: int
    ) -> Replays:
        """Play these users of `past` on from their cuts. `policy_days` has a number for each of them."""
        rng, days = np.random.default_rng([seed, 15]), int(policy_days.max()) + after_days
        state, real = past.state(simulator.typical_minutes), RealDays(past)
        drawn = np.array_split(np.resize(rng.permutation(len(users)), max(_PLAYED_DAYS // days, MEMBERS)), MEMBERS)
        plays = [Plays.of(simulator, state, real, users[own], days, member, rng) for member, own in enumerate(drawn)]
        replays = cls(plays, [policy_days[own] for own in drawn], after_days, np.zeros((MEMBERS, 2)))
        return replace(replays, natural_m2=replays._minutes(Limits(), Response()))

    def _minutes(self, limits: Limits, response: Response) -> Array:
        sums_m2 = []
        for plays, until in zip(self.plays, self.policy_days, strict=True):
            minutes_ud = plays.under(limits, response, np.ones(len(until), bool), until).minutes_ud
            since_ud = np.arange(plays.days) - until[:, None]
            is_after = (since_ud >= 0) & (since_ud < self.after_days)
            sums_m2.append([np.vdot(minutes_ud, since_ud < 0), np.vdot(minutes_ud, is_after)])
        return np.array(sums_m2)

    def shares(self, limits: Limits, response: Response) -> Array:
        """Member × period: the change in minutes if all comply, as a share of those with no policy."""
        return (self._minutes(limits, response) - self.natural_m2) / self.natural_m2.clip(1e-9)

    def changes(self, limits: Limits, response: Response) -> Array:
        """The same in minutes a day, over all members."""
        days = np.concatenate(self.policy_days)
        return (self._minutes(limits, response) - self.natural_m2).sum(0) / [
            days.sum(),
            len(days) * self.after_days or 1,
        ]


@dataclass(frozen=True)
class Trial:
    """An arm whose policy is known."""

    name: str
    policy: str
    kinds: list[str]
    """Of the policy's parts that users can keep to or not."""
    assumed: DayArm
    """The policy as a study would have played it before the experiment."""
    comparison: Comparison

    @property
    def is_prompt(self) -> bool:
        """Whether its take-up is of single prompts, and not of whole users."""
        return self.comparison.limit is not None and self.comparison.limit.kind == "prompt"


def predict(trial: Trial, replays: Replays, causes: Causes) -> list[Prediction]:
    """From the assumptions alone, as a share of the control's minutes. Nothing of the arm's rows is used."""
    arm, comparison = trial.assumed, trial.comparison

    def shares(limits: Limits, rebound: float, habit: float) -> Array:
        return replays.shares(limits, Response(rebound, habit, causes.habit_kept)) * arm.compliance.mean

    central_m2 = shares(arm.limits[0], causes.rebound.mean, causes.habit.mean)
    doubts = [
        [shares(arm.limits[0], end, causes.habit.mean) for end in (causes.rebound.low, causes.rebound.high)],
        [shares(arm.limits[0], causes.rebound.mean, end) for end in (causes.habit.low, causes.habit.high)],
        [shares(limits, causes.rebound.mean, causes.habit.mean) for limits in arm.limits[1:]],
    ]
    moves_kn2 = np.array([[(own - central_m2).mean(0) for own in (central_m2, *ends)] for ends in doubts])
    central = central_m2.mean(0)
    margin = np.hypot(critical_value(MEMBERS) * central_m2.std(0, ddof=1), MODEL_SHARE * central)
    low, high = (central + sign * np.hypot(margin, (sign * moves_kn2).max(1).sum(0)) for sign in (-1, 1))
    predictions, known = [], None
    if take_up := comparison.take_up():
        share, response = (
            np.clip(take_up.value, 0, 1),
            Response(causes.rebound.mean, causes.habit.mean, causes.habit_kept),
        )
        limits = arm.limits[0]._replace(take_up=share) if trial.is_prompt else arm.limits[0]
        known = replays.shares(limits, response).mean(0) * (1 if trial.is_prompt else share)
    for k, (period, window) in enumerate(_windows(comparison).items()):
        if found := comparison.joint(ALL, window):
            level, observed = found.control.value, found.change.interval(comparison.alpha(period))
            predicted = Interval(mean=level * central[k], low=level * low[k], high=level * high[k])
            gap = observed.mean - predicted.mean
            room = predicted.high - predicted.mean if gap > 0 else predicted.mean - predicted.low
            agrees = bool(abs(gap) <= np.hypot(room, observed.high - observed.mean))
            named: dict[str, Any] = {"arm": trial.name, "policy": trial.policy, "period": period}
            named["at_take_up"] = None if known is None else level * known[k]
            predictions.append(Prediction(**named, predicted=predicted, observed=observed, agrees=agrees))
    return predictions


def _windows(comparison: Comparison) -> dict[Period, int]:
    """All days during the experiment, and the first week after it if there is one."""
    periods: dict[Period, int] = {"during": PERIODS["during"]}
    if weeks := comparison.design.windows.weeks("after"):
        periods["after"] = weeks[0]
    pair = comparison.control.joint, comparison.treated.joint
    return {period: window for period, window in periods.items() if comparison.users(window, pair) >= MIN_USERS}


def calibrate(trials: Sequence[Trial], replays: Replays, causes: Causes, seed: int) -> Calibration:
    """Weigh draws of the rebound, the habit and each take-up by how well they reproduce every arm.

    What the audit measured is part of the prior.
    """
    rng = np.random.default_rng([seed, 16])
    rebound, habit = rng.uniform(0, 1, _DRAWS), rng.uniform(_HABITS[0], _HABITS[-1], _DRAWS)
    prior = (rebound / _REBOUND_SPREAD) ** 2 + (habit / _HABIT_SPREAD) ** 2
    for values, cause in ((rebound, causes.rebound), (habit, causes.habit)):
        if not cause.is_open:
            # Twice its error, as the audit measured it on treated rows too.
            prior += ((values - (cause.low + cause.high) / 2) / max((cause.high - cause.low) / 2, 0.05)) ** 2
    misfit, freedom, drawn_from = np.zeros(_DRAWS), 0, np.zeros(_DRAWS)
    take_ups: dict[str, list[Array]] = {}
    for trial in trials:
        measured = trial.comparison.take_up()
        take_up = rng.uniform(0, 1, _DRAWS) if trial.kinds else np.ones(_DRAWS)
        if measured:
            scores = rng.standard_normal(_DRAWS)
            take_up = (measured.value + scores * np.hypot(measured.error, _TAKE_UP_ERROR)).clip(0, 1)
            drawn_from += scores**2
        own, targets = _misfit(trial, _surface(trial, replays, causes), rebound, habit, take_up, measured)
        misfit, freedom = misfit + own, freedom + targets
        for kind in trial.kinds:
            take_ups.setdefault(kind, []).append(take_up)
    score = prior + misfit - drawn_from
    weights = np.exp((score.min() - score) / 2)

    def summary(values: Array) -> Interval:
        low, high = np.quantile(values, [0.025, 0.975], weights=np.resize(weights, len(values)), method="inverted_cdf")
        return Interval(mean=np.average(values, weights=np.resize(weights, len(values))), low=low, high=high)

    signs = [(trial.comparison, ALL) for trial in trials]
    signs += [(trial.comparison, BEYOND) for trial in trials if trial.comparison.limit]
    changes = (comparison.joint(measure, PERIODS["during"]) for comparison, measure in signs)
    informs = any(own and is_strong(own.change) for own in changes)
    return Calibration(
        rebound=summary(rebound) if informs else None,
        habit=summary(habit) if informs else None,
        take_up={kind: summary(np.concatenate(values)) for kind, values in take_ups.items()},
        fits=bool(misfit.min() < chdtri(freedom, _MISFIT_CHANCE)),
    )


Surface = Callable[[Array, Array, Array], Array]
"""Gives draw × period, the relative change in minutes, for draws of the rebound, the habit and the take-up."""


def _surface(trial: Trial, replays: Replays, causes: Causes) -> Surface:
    """Replays on a grid, and lines between them. Users who do not comply are not moved, so that share only scales."""
    limits, take_ups = trial.assumed.limits[0], _TAKE_UPS if trial.is_prompt else _TAKE_UPS[[0, -1]]
    if not trial.kinds:  # a feed's own error must not be taken for rebound or habit
        limits = limits._replace(stretch=trial.comparison.stretch() or limits.stretch)
    shares = np.zeros((len(_REBOUNDS), len(_HABITS), len(take_ups), 2))
    for (r, rebound), (h, habit), (t, take_up) in product(*map(enumerate, (_REBOUNDS, _HABITS, take_ups))):
        if take_up:
            own = limits._replace(take_up=take_up) if trial.is_prompt else limits
            shares[r, h, t] = replays.shares(own, Response(rebound, habit, causes.habit_kept)).mean(0)
    between = RegularGridInterpolator((_REBOUNDS, _HABITS, take_ups), shares)
    return lambda *draws: between(np.column_stack(draws))


def _misfit(
    trial: Trial, surface: Surface, rebound: Array, habit: Array, take_up: Array, measured: Estimate | None
) -> tuple[Array, int]:
    """Each draw's squared Mahalanobis distance from what the arm did, and the number of figures compared."""
    comparison, simulated_n2 = trial.comparison, surface(rebound, habit, take_up)
    # The simulator drives nobody away, so it is compared with the users who stayed.
    measure = RETURNED if comparison.lost_users() else ALL
    found = [own for window in _windows(comparison).values() if (own := comparison.joint(measure, window))]
    targets = [
        (own.change / own.control, simulated_n2[:, k], share * abs(own.change.value / own.control.value))
        for k, (own, share) in enumerate(zip(found, (MODEL_SHARE, _AFTER_SHARE), strict=False))
    ]
    if measured:
        targets.append((measured, take_up, _TAKE_UP_ERROR))
    beyond = comparison.joint(BEYOND, PERIODS["during"]) if comparison.limit else None
    if (
        beyond
        and measure == ALL
        and len(trial.kinds) == 1
        and not trial.is_prompt
        and trial.assumed.limits[0].stretch == 1
    ):
        # The minutes within a limit vary far less than all minutes, and only rebound and habit move them.
        within = (found[0].change - beyond.change) / found[0].control
        cut = surface(np.zeros(_DRAWS), np.zeros(_DRAWS), take_up)[:, 0]
        targets.append((within, simulated_n2[:, 0] - cut, targets[0][2] / 2))
    estimates, simulated, errors = zip(*targets, strict=True)
    covariance = np.array([[one.covariance(other) for other in estimates] for one in estimates])
    gaps_tn = np.array([values - own.value for own, values in zip(estimates, simulated, strict=True)])
    precision = np.linalg.inv(covariance + np.diag(np.square(errors) + 1e-8))
    return (gaps_tn * (precision @ gaps_tn)).sum(0), len(targets)
