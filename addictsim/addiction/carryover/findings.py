"""The carry-over test's results, and the rules that turn its sums into verdicts."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import model_validator
from scipy import special

from addictsim.addiction.carryover.checks import SMALLEST_EFFECT, InstrumentCheck, Instrumented, check_instrument
from addictsim.addiction.carryover.evidence import DURATIONS, Evidence, Individuals, UserSpread
from addictsim.addiction.carryover.feed import MIN_LOGGED_SHARE
from addictsim.addiction.carryover.history import InstrumentDesign
from addictsim.basics import Record
from addictsim.stats.instruments import WEAK_F, Estimate, InstrumentSums
from addictsim.stats.intervals import Interval
from addictsim.stats.small_groups import MIN_USERS, FindUsers, no_users, public_labels

Verdict = Literal["reinforcing", "satiating", "none detected", "inconclusive"]

MIN_POWER = 0.8
TWICE_AS_LONG = math.log10(2)
"""A gripping video is one that holds the user for twice as long as expected."""
_MODEL_ERROR, _LEAVING_MODEL_ERROR = 0.004, 0.03
"""The biases seen on hard generated logs, so that a huge log makes no finding of one. The second is a share of the
chance of leaving, and so of one view's seconds."""
_STRICTNESS = 10
"""The level is divided by this to give the all-clear, and to claim an effect where the power is low."""
_ERRORS_TO_SETTLE = 3.65
"""An effect of this many standard errors is found, or ruled out, 80% of the time at the strict level."""
_WIDEST_FOR_SECONDS = 0.15
"""With a wider interval on one view, video effects are so rough that their errors add up over a session."""
_MIN_LEAVING_CHANGE = 0.1
"""A null result is "none detected" if it rules out a change of this share of the usual chance of leaving."""
_USUALLY_ENOUGH = f"50,000 such views of {MIN_USERS} or more users are usually enough."


class Finding(Record):
    """A causal effect on the next view."""

    effect: float | None = None
    """The change in the next view's C for each unit of C that the luck of the feed adds."""
    low: float | None = None
    high: float | None = None
    """The 95% interval. From -1 to 1, it tells nothing."""
    verdict: Verdict = "inconclusive"
    reason: str
    rules_out: float | None = None
    """Effects larger than this, of either sign, lie outside the interval."""
    power: float | None = None
    """The chance that a log like this one finds an effect of 0.05."""
    views_needed: int | None = None
    """About how many views like these would settle a verdict that is inconclusive for lack of them."""
    pairs: int = 0
    """Pairs of neighbouring views used."""
    users: int = 0


class GroupFinding(Finding):
    """The intervals and verdicts of all the groups hold together at 95% (Bonferroni)."""

    attribute: str
    group: str


class LeavingEffect(Record):
    """A causal effect on leaving."""

    change: Interval | None = None
    """In the chance of leaving after a view. Negative: users stay."""
    verdict: Literal["stays longer", "leaves sooner", "none detected", "inconclusive"] = "inconclusive"


class Leaving(Record):
    """The effects of one standard deviation more watching: in this view, and in the stock of earlier ones."""

    chance: float | None = None
    """The share of views that end a session."""
    short_memory: LeavingEffect = LeavingEffect()
    long_memory: LeavingEffect = LeavingEffect()


class Content(Record):
    """One category or band of duration. The intervals of all content hold together at 95% (Bonferroni)."""

    attribute: Literal["category", "duration"]
    name: str
    views: int
    users: int
    carryover: Finding
    """From a longer view of this content."""
    next_view: Interval | None
    """The change in the next view's C when this content is served in place of typical content."""
    leaving: LeavingEffect
    """The same for leaving."""
    leaving_share: float | None
    """That change as a share of the chance of leaving after typical content: -0.7 cuts leaving by 70%."""


class Carryover(Finding):
    """Does watching one video for longer cause a longer view of the next?"""

    long_memory: Finding
    """The effect of each unit of a stock that remembers about ten views, beyond that of the last view."""
    persistence: Interval | None
    """How much of an unexpectedly long view recurs in the next, for any reason, mood included. A description."""
    causal_share: Interval | None = None
    """The effect as a share of the persistence, where there is clearly some."""
    rest_of_session_seconds: Interval | None = None
    """What a video that holds the user twice as long adds to the rest of the session, with later videos unchanged."""
    checks: list[InstrumentCheck] = []
    surfaces_left_out: dict[str, str] = {}
    """With the reason for each. A surface with under 20 users is not named."""
    groups: list[GroupFinding] = []
    content: list[Content] = []
    leaving: Leaving = Leaving()
    individuals: Individuals = Individuals()
    instrumented: Instrumented | None = None
    """Only where the log marks some views as randomised."""

    @model_validator(mode="before")
    @classmethod
    def _from_release(cls, stored: Any) -> Any:
        """An audit that lacks `persistence` measured nothing else, under the name `effect`."""
        if not isinstance(stored, dict) or "persistence" in stored:
            return stored
        ends: dict[str, Any] = {"mean": stored.get("effect"), "low": stored.get("low"), "high": stored.get("high")}
        reason = "This audit measured only persistence, which a wandering mood also produces. Run it again."
        return {
            "reason": reason,
            "long_memory": {"reason": reason},
            "persistence": None if None in ends.values() or ends["high"] - ends["low"] >= 2 else ends,
            "leaving": {"chance": stored.get("leaving", {}).get("chance")},
            **{count: stored.get(count, 0) for count in ("pairs", "users")},
        }


def conclude(
    evidence: Evidence, design: InstrumentDesign, spread: UserSpread | None, find_users: FindUsers = no_users
) -> Carryover:
    """The findings from the evidence of the whole log, with no label that could name a user."""
    tests, judge = evidence.tests, _Judge.of(evidence, design)
    effect, leaves = judge.causal(tests["next"][0]), tests["leaves"][0].fit()
    persistence = judge.causal(tests["persistence"][0], shared=False)
    checks = [] if judge.bar else check_instrument(evidence, design, effect, persistence)
    judge = judge.after(checks, effect)
    overall = judge.finding(effect, tests["next"][0])

    long_next, long_leaves = tests["long next"][0].fit(), tests["long leaves"][0].fit()
    long_next = long_next and _with_shared(long_next, evidence, 1, long_next)
    long_next, long_leaves = (_beyond(*pair, evidence) for pair in ((long_next, effect), (long_leaves, leaves)))
    beyond = replace(judge, bar=overall.reason) if overall.verdict == "inconclusive" else judge
    short_variance, long_variance, view_seconds = evidence.scales / max(tests["next"].rows, 1)
    groups = {group: sums for group, sums in sorted(evidence.groups.items()) if sums.users >= MIN_USERS}
    enough, rest = overall.users >= MIN_USERS, tests["rest"][0].fit()
    rest = rest and replace(rest, model_error=_LEAVING_MODEL_ERROR * view_seconds)
    is_rough = overall.high is None or overall.low is None or overall.high - overall.low > _WIDEST_FOR_SECONDS
    return Carryover(
        **dict(overall),
        long_memory=beyond.finding(long_next, tests["next"][0], cause="over the last ten or so videos"),
        persistence=persistence and persistence.scaled() if enough else None,
        causal_share=None if judge.bar else _share(effect, persistence),
        rest_of_session_seconds=None
        if judge.bar or judge.leaving_bar or is_rough
        else rest and rest.scaled(TWICE_AS_LONG),
        checks=checks,
        surfaces_left_out={
            shown: design.left_out[name] for name, shown in public_labels(list(design.left_out), find_users).items()
        },
        groups=[
            GroupFinding(attribute=attribute, group=group, **dict(judge.finding(judge.causal(sums), sums, len(groups))))
            for (attribute, group), sums in groups.items()
        ],
        content=_by_content(judge, list(public_labels(design.categories, find_users).values())),
        leaving=Leaving(
            chance=design.leaving_chance,
            short_memory=judge.leaving(leaves, short_variance**0.5),
            long_memory=judge.leaving(long_leaves, long_variance**0.5),
        ),
        individuals=Individuals() if judge.bar or spread is None else spread.describe(),
        instrumented=Instrumented.of(tests["randomised"][0]) if "randomised" in tests else None,
    )


@dataclass(frozen=True)
class _Judge:
    """What is known of the whole log that bears on every finding."""

    evidence: Evidence
    design: InstrumentDesign
    overall: Estimate | None
    bar: str | None
    """Why no verdict on the next view can be given, whatever the estimate, and what would settle it."""
    leaving_bar: bool

    @classmethod
    def of(cls, evidence: Evidence, design: InstrumentDesign) -> _Judge:
        timing, sums, bar = design.timing, evidence.tests["next"][0], None
        _, pairs, known = evidence.counts
        tied = f"{timing.tied_share:.0%} of neighbouring views share a timestamp"
        exact = f"Exact timestamps, or rows in the order watched, would settle it: {_USUALLY_ENOUGH}"
        if timing.sampled:
            bar = "The log is a sample of the feed, so neighbouring rows are seldom neighbouring views. "
            bar += f"Whole sessions would settle it: {_USUALLY_ENOUGH}"
        elif timing.order == "by watch time":
            bar = f"{tied}, in a way that depends on watch time. {exact}"
        elif timing.order == "unknown" and (sums.users < MIN_USERS or not known):
            bar = f"{tied}, and nothing shows their order. {exact}"
        elif not pairs:
            bar = f"No view of a feed follows another. Whole sessions of a feed would settle it: {_USUALLY_ENOUGH}"
        elif sums.users < MIN_USERS:
            bar = f"A verdict needs {MIN_USERS} users with usable sessions; the log has {sums.users}."
        judge = cls(evidence, design, sums.fit() if known else None, bar, bool(bar) or timing.order != "known")
        if not (bar or known):
            bar = "The videos are ones that no other user saw, so the feed could explain any likeness between views. "
            return replace(judge, bar=f"{bar}Users who see the same videos would settle it: {_USUALLY_ENOUGH}")
        return judge

    def after(self, checks: list[InstrumentCheck], effect: Estimate | None) -> _Judge:
        """Barred from verdicts if a check failed."""
        failed = next((check for check in reversed(checks) if check.passed is False), None)
        if self.bar or failed is None:
            return self
        views = rounded_views(self._shortfall(effect) * self.evidence.counts[2]) if effect else 0
        settle = {
            "strength": f"More views of videos that differ in their grip would settle it: {_USUALLY_ENOUGH}",
            "surfaces": "Naming the surfaces that are feeds, with --feed-surfaces, would settle it.",
        }.get(failed.name, f"About {views:,} views of videos drawn at random, and marked so, would settle it.")
        leaving_bar = self.leaving_bar or failed.name != "strength"
        return replace(self, bar=f"{failed.statement} {settle}", leaving_bar=leaving_bar)

    def causal(self, sums: InstrumentSums, *, shared: bool = True) -> Estimate | None:
        """An effect on the next view. It has the error of the video effects however few users it describes."""
        if (estimate := sums.fit()) is None or not self.evidence.counts[2]:
            return None
        return _with_shared(estimate, self.evidence, 0, self.overall) if shared and self.overall else estimate

    def finding(
        self, estimate: Estimate | None, sums: InstrumentSums, among: int = 1, cause: str = "on one video"
    ) -> Finding:
        """The verdict on one of `among` estimates that must hold together."""
        share = sums.rows / max(self.evidence.tests["next"].rows, 1)
        counts = {"pairs": round(share * self.evidence.counts[2]), "users": sums.users}
        if estimate is None or estimate.first_stage_f < WEAK_F or self.design.timing.order == "by watch time":
            reason = self.bar or f"The log cannot measure carry-over: {self._weakness()}."
            return Finding(low=-1.0, high=1.0, reason=reason, **counts)
        alpha, logged = 0.05 / among, max(self.design.timing.logged_share, MIN_LOGGED_SHARE)
        # Where views may be missing, only the logged share of neighbouring rows need be neighbouring views.
        (low, high), strict = (
            (max(min(ends[0], ends[0] / logged), -1.0), min(max(ends[1], ends[1] / logged), 1.0))
            for ends in map(estimate.interval, (alpha, alpha / _STRICTNESS))
        )
        power = float(special.ndtr(SMALLEST_EFFECT * logged / estimate.standard_error - estimate.critical_value(alpha)))
        claimed, rules_out, needed = (low, high) if power >= MIN_POWER else strict, max(-low, high), None
        verdict: Verdict = "inconclusive"
        if self.bar:
            reason = self.bar
        elif claimed[0] > 0 or claimed[1] < 0:
            verdict, change = ("reinforcing", "longer") if estimate.value > 0 else ("satiating", "shorter")
            reason = f"Spending longer {cause} causes a {change} view of the next."
        elif power >= MIN_POWER and max(-strict[0], strict[1]) < SMALLEST_EFFECT:
            verdict, reason = "none detected", f"The log rules out an effect larger than {rules_out:.3f} either way."
        else:
            needed = rounded_views(max(self._shortfall(estimate), 2) * share * self.evidence.counts[0])
            reason = f"The log cannot tell an effect of {SMALLEST_EFFECT} from none: {self._weakness()}. "
            reason += f"About {needed:,} views like these would settle it."
        low, effect, high = np.clip([low, estimate.value, high], -1, 1).tolist()
        figures = {"effect": effect, "low": low, "high": high, "rules_out": min(rules_out, 1.0), "power": power}
        return Finding(verdict=verdict, reason=reason, views_needed=needed, **figures, **counts)

    def leaving(self, estimate: Estimate | None, scale: float = 1.0, among: int = 1) -> LeavingEffect:
        """The change in the chance of leaving for `scale` units of the cause."""
        if estimate is None or self.evidence.tests["leaves"].users < MIN_USERS:
            return LeavingEffect()
        chance = self.design.leaving_chance
        change = replace(estimate, model_error=_LEAVING_MODEL_ERROR * chance).scaled(scale, among)
        if change is None or self.leaving_bar or estimate.first_stage_f < WEAK_F:
            return LeavingEffect(change=change)
        if change.low > 0 or change.high < 0:
            return LeavingEffect(change=change, verdict="stays longer" if change.mean < 0 else "leaves sooner")
        ruled_out = max(-change.low, change.high) < _MIN_LEAVING_CHANGE * chance
        return LeavingEffect(change=change, verdict="none detected" if ruled_out else "inconclusive")

    def _shortfall(self, estimate: Estimate) -> float:
        """How many times its views an estimate needs."""
        wanted = SMALLEST_EFFECT * max(self.design.timing.logged_share, MIN_LOGGED_SHARE) / _ERRORS_TO_SETTLE
        floor = estimate.model_error**2
        return (estimate.standard_error**2 - floor) / max(wanted**2 - floor, wanted**2 / 4)

    def _weakness(self) -> str:
        """The limit that touches the largest share of the log, if it touches much of it."""
        (views, pairs, known), timing = self.evidence.counts, self.design.timing
        unseen, unlogged, alone = 1 - known / max(pairs, 1), 1 - timing.logged_share, self.design.leaving_chance
        tied, unused = timing.tied_share * (timing.order != "known"), 1 - self.evidence.tests["next"].rows / views
        limits = [
            (0.25, "it has too few views, or its videos differ too little"),
            (alone, f"{alone:.0%} of the views end a session"),
            (unseen, f"{unseen:.0%} of the views are of videos that no other user saw"),
            (2 * tied, f"{tied:.0%} of neighbouring views share a timestamp, so their order is unknown"),
            (unused * (not tied), f"{unused:.0%} of the views are on surfaces where users pick the video"),
            (unlogged, f"{unlogged:.0%} of the time between views is unexplained, so views may be missing"),
        ]
        return max(limits)[1]


def rounded_views(views: float) -> int:
    """A size of log, to two digits."""
    return int(float(f"{max(views, 1000):.2g}"))


def _with_shared(estimate: Estimate, evidence: Evidence, instrument: int, overall: Estimate) -> Estimate:
    correction, error = evidence.shared_22c[:, instrument] / overall.denominator
    influence = correction + error - overall.shares * (correction + error).sum()
    return replace(estimate.plus(correction.sum(), influence), model_error=_MODEL_ERROR)


def _beyond(stock: Estimate | None, last_view: Estimate | None, evidence: Evidence) -> Estimate | None:
    """Earlier luck also moves the last view, through the feed and through carry-over. That path is taken out."""
    path = evidence.tests["long watched"][0].fit()
    if stock is None or last_view is None or path is None:
        return None
    influence = last_view.value * path.influence + path.value * last_view.influence
    return stock.plus(-last_view.value * path.value, -influence)


def _share(effect: Estimate | None, persistence: Estimate | None) -> Interval | None:
    if effect is None or persistence is None or abs(persistence.value) < 5 * persistence.standard_error:
        return None
    return effect.plus(0, -effect.value / persistence.value * persistence.influence).scaled(1 / persistence.value)


def _by_content(judge: _Judge, categories: list[str]) -> list[Content]:
    tests, content = judge.evidence.tests, []
    names = {"category": categories, "duration": DURATIONS}
    large = {
        kind: [cell for cell in range(len(names[kind])) if tests[f"next by {kind}"][cell].users >= MIN_USERS]
        for kind in names
    }
    large = {kind: cells for kind, cells in large.items() if len(cells) > 1}
    among = 3 * sum(map(len, large.values()))
    for kind, cells in large.items():
        sums, leaves = tests[f"next by {kind}"], tests[f"leaves by {kind}"]
        usual_next, usual_leaves = (own.typical(cells, 0.05 / among) for own in (sums, leaves))
        for cell in sorted(cells, key=names[kind].__getitem__) if kind == "category" else cells:
            leaving = judge.leaving(leaves.against(cell, usual_leaves).fit(), among=among)
            change, next_view = leaving.change, None if judge.bar else sums.against(cell, usual_next).fit()
            others = leaves.terms[[other for other in usual_leaves if other != cell]].sum((0, 1))
            usual_chance = judge.design.leaving_chance + others[4] / max(others[0], 1)
            own = Content(
                attribute=kind,
                name=names[kind][cell],
                views=sums[cell].rows,
                users=sums[cell].users,
                carryover=judge.finding(judge.causal(sums[cell]), sums[cell], among),
                next_view=next_view and replace(next_view, model_error=_MODEL_ERROR).scaled(among=among),
                leaving=leaving,
                leaving_share=max(change.mean / usual_chance, -1) if change and usual_chance > 0 else None,
            )
            content.append(own)
    return content
