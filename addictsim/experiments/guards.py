"""The checks that come before any result. Together they stop about one sound experiment in three hundred."""

import numpy as np
from scipy.special import chdtrc

from addictsim.basics import Array
from addictsim.experiments.moments import Contrast, Metric, Moments
from addictsim.experiments.results import Guard
from addictsim.experiments.sums import EXTREME_USERS, MINUTES, ArmSums
from addictsim.experiments.windows import PERIODS, Windows

GUARD_ALPHA = 0.001
MOST_IN_TWO_ARMS = 0.01
_MOST_VARIANCE_SHARE = 0.75
_USERS_AN_EXTREME = 100


def check_ratio(users: Array, shares: Array, planned: bool) -> Guard:
    """Pearson's test of the arms' sizes against their shares."""
    expected = users.sum() * shares
    passed = bool(chdtrc(len(users) - 1, ((users - expected) ** 2 / expected).sum()) >= GUARD_ALPHA)
    sizes, plan = " : ".join(f"{count:,}" for count in users), "the planned split" if planned else "an equal split"
    if passed:
        return Guard(name="ratio of the arms", passed=True, text=f"The arms have {sizes} users, which fits {plan}.")
    fix = "Find the users who are missing" + ("." if planned else ", or give the planned shares with --split.")
    text = f"The arms have {sizes} users, which is too far from {plan} to be chance (sample ratio mismatch). {fix}"
    return Guard(name="ratio of the arms", passed=False, text=text)


def check_balance(arms: list[ArmSums], windows: Windows) -> Guard:
    """Whether the arms were alike in what no arm could have changed."""
    before = windows.covariates("total", 0)[0]
    tests = {
        "minutes a day before the start": (MINUTES, before),
        "active days before the start": ("active_share", before),
        "the days on which they start": (MINUTES, Metric(before.counts)),
        "their number of days in the experiment": (MINUTES, Metric(windows.metric(PERIODS["during"]).counts)),
    }
    found = [
        (contrast.change.p_value, label, contrast)
        for arm in arms[1:]
        for label, (name, metric) in tests.items()
        if (contrast := Contrast.of(arms[0].outcomes[name], arm.outcomes[name], metric))
    ]
    p_value, label, contrast = min(found, key=lambda own: own[0])
    if p_value * len(found) < GUARD_ALPHA:
        text = (
            f"The arms differ in {label} ({contrast.treated.value:.3g} against the control's "
            f"{contrast.control.value:.3g}), by more than chance. Check the assignment, and that the start is not late."
        )
        return Guard(name="balance before the start", passed=False, text=text)
    if not arms[0].outcomes[MINUTES].counts(before):
        text = "The log has no whole day before the start, so balance is not checked and nothing is adjusted."
        return Guard(name="balance before the start", passed=None, text=text)
    return Guard(name="balance before the start", passed=True, text="The arms were alike before the start.")


def check_overlap(in_two_arms: int, users: int) -> Guard:
    """A few users in two arms hardly move a mean. More show that the assignment does not hold."""
    passed = in_two_arms <= MOST_IN_TWO_ARMS * users
    if not in_two_arms:
        text = "No user is in two arms."
    elif passed:
        text = f"Users in two arms: {in_two_arms:,}. Each counts in their first, or in none if neither came first."
    else:
        text = f"{in_two_arms:,} users are in two arms, which is over {MOST_IN_TWO_ARMS:.0%}. Mend the assignment."
    return Guard(name="users in two arms", passed=passed, text=text)


def extreme_share(arms: list[ArmSums], windows: Windows) -> float:
    """The largest share of the variance of a change in minutes that is owed to the two arms' heaviest users.

    They are at most one in a hundred. Among a few dozen users the heaviest holds much of it as a matter of course.
    """
    everyone, rest = [arm.outcomes[MINUTES] for arm in arms], []
    for arm, whole in zip(arms, everyone, strict=True):
        count = min(whole.users // _USERS_AN_EXTREME, EXTREME_USERS)
        rest.append(whole - Moments.of(arm.extremes.columns_cu[:, :count]))
    metric, covariates, largest = windows.metric(PERIODS["during"]), windows.covariates("total", 0), 0.0
    for k in range(1, len(arms)):
        with_them, without = (Contrast.of(own[0], own[k], metric, covariates) for own in (everyone, rest))
        if with_them and without and with_them.change.error:
            largest = max(largest, 1 - (without.change.error / with_them.change.error) ** 2)
    return largest


def check_extremes(arms: list[ArmSums], windows: Windows) -> Guard:
    """Whether a handful of users decide the change in minutes."""
    if extreme_share(arms, windows) > _MOST_VARIANCE_SHARE:
        text = (
            f"A few extreme users hold over {_MOST_VARIANCE_SHARE:.0%} of the variance of the change in minutes, and "
            "so decide the mean. If they are bots or shared accounts, cap everyone's days with --cap-minutes."
        )
        return Guard(name="extreme users", passed=False, text=text)
    return Guard(name="extreme users", passed=True, text="No handful of users decides the mean.")


def run_guards(arms: list[ArmSums], windows: Windows, shares: Array, planned: bool, in_two_arms: int) -> list[Guard]:
    """All four. The control comes first in `arms` and `shares`."""
    users = np.array([arm.joint.users for arm in arms])
    return [
        check_ratio(users, shares, planned),
        check_balance(arms, windows),
        check_overlap(in_two_arms, int(users.sum())),
        check_extremes(arms, windows),
    ]
