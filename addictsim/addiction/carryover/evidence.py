"""What a partition adds to the carry-over test, as sums of a fixed size, and each user's own carry-over."""

from dataclasses import dataclass, replace

import numpy as np

from addictsim.addiction.carryover.feed import FeedViews, VideoTotals
from addictsim.addiction.carryover.history import STOCK_KEPT
from addictsim.addiction.carryover.luck import Luck
from addictsim.addiction.groups import Levels
from addictsim.basics import Array, Record
from addictsim.stats import Additive
from addictsim.stats.instruments import WEAK_F, InstrumentSums
from addictsim.stats.intervals import Interval, above_zero
from addictsim.stats.small_groups import MIN_USERS

CLUSTERS = 256
"""Users are dealt at random into this many clusters, so that the sums do not grow with the log."""
DURATIONS = ("under 15 s", "15 to 30 s", "30 to 60 s", "1 to 3 min", "3 min or more", "no duration")
_DURATION_CUTS_SECONDS = (15, 30, 60, 180, np.inf)
_BOTH = ("duration", "appeal")


@dataclass(frozen=True)
class Responses:
    """A partition's `Luck` once the effect of each next video is known."""

    luck: Luck
    video_effect: Array
    """What each view's video adds to C, through its duration and beyond, whoever sees it. It is shrunk."""
    next: Array
    next_steady: Array
    rest_seconds: Array
    """Less what the later videos' own grip adds."""
    later_grip: Array
    shared_22n: Array

    @classmethod
    def of(cls, luck: Luck, effects: VideoTotals) -> Responses:
        """`effects` is merged from `Luck.totals` over the whole log."""
        history, weights, series, feed = luck.history, luck.weights, luck.series, luck.history.feed
        effect, residual, shared = luck.remove_videos(effects)
        surprise, duration = feed.next(residual) / (weights.next_weight or 1), history.series_3n[1]
        later_grip = feed.after(duration + effect * history.weight / (weights.view_weight or 1))
        return cls(
            luck,
            duration + history.trust * effect,
            series["next"] + surprise,
            series["next_steady"] + surprise,
            series["rest"] - weights.seconds_per_unit * later_grip,
            later_grip,
            shared,
        )

    def sums(self, outcome: str, cell: Array | int = 0, cells: int = 1, part: str | None = None) -> InstrumentSums:
        """For the effect of C on "next" or "leaves". The instrument is luck, or only its `part`."""
        return self._sums(outcome, cell, cells, part, user_clusters(self.luck.history.feed), CLUSTERS)

    def by_user(self) -> InstrumentSums:
        """The main test's sums, with each user as a cluster."""
        users = len(self.luck.history.feed.user_keys)
        return self._sums("next", 0, 1, None, np.arange(users), users)[0]

    def _sums(
        self, outcome: str, cell: Array | int, cells: int, part: str | None, cluster_u: Array, clusters: int
    ) -> InstrumentSums:
        series, weights, history = self.luck.series, self.luck.weights, self.luck.history
        z, parts = (series[part], (part,)) if part else (self.luck.instruments_2n[0], _BOTH)
        y, cell = self.next if outcome == "next" else series[outcome], np.where(history.used, cell, -1)
        sums = InstrumentSums.of(z, series["watched"], y, history.feed.user, cluster_u, cell, cells, clusters)
        return sums.less(weights.noise(parts, "watched"), weights.noise(parts, outcome))


@dataclass(frozen=True)
class Evidence(Additive):
    """The sums of separate sets of users add up to those of all."""

    tests: dict[str, InstrumentSums]
    groups: dict[tuple[str, str], InstrumentSums]
    shared_22c: Array
    """By cluster, for each instrument: the correction of the forecast, then the error of the video effects."""
    counts: Array
    """All views; pairs of neighbouring used views; those of them whose second video another user saw."""
    scales: Array
    """Sums over used views: of the squares of C and of the stock, beyond the user's usual, and of the seconds."""

    @classmethod
    def of(cls, outcomes: Responses, groups: dict[str, Levels]) -> Evidence:
        """`groups` is by attribute."""
        luck, history, feed = outcomes.luck, outcomes.luck.history, outcomes.luck.history.feed
        series, (short, long), design = luck.series, luck.instruments_2n, luck.weights.design
        cluster_u, used = user_clusters(feed), history.used - 1

        def plain(z: Array, x: Array, y: Array, cell: Array = used) -> InstrumentSums:
            return InstrumentSums.of(z, x, y, feed.user, cluster_u, cell, 1, CLUSTERS)

        stock, watched = feed.before(history.series_3n[0], STOCK_KEPT), series["watched_steady"]
        level, noise = history.user_6n[4], luck.weights.noise(_BOTH, "watched")
        unexpected = watched - outcomes.video_effect - level
        rest = plain(short, series["watched"] + outcomes.later_grip, outcomes.rest_seconds)
        tests = {
            "persistence": plain(unexpected, unexpected, outcomes.next_steady - level),
            "long next": plain(long, stock, outcomes.next_steady),
            "long leaves": plain(long, stock, series["leaves_steady"]),
            "long watched": plain(long, stock, watched),
            "rest": rest.less(noise, luck.weights.noise(_BOTH, "rest")),
            "placebo": plain(short, series["watched"], history.next_session).less(noise, 0),
        }
        if feed.randomised.any():
            random = np.where(feed.randomised, used, -1)
            tests["randomised"] = plain(history.series_3n[1:].sum(0), series["watched"], outcomes.next, random)
        durations = np.searchsorted(_DURATION_CUTS_SECONDS, feed.duration_seconds, side="right")
        cells = {
            "category": (feed.category.among(design.categories), len(design.categories) + 1),
            "duration": (durations, len(DURATIONS)),
        }
        for outcome in ("next", "leaves"):
            tests[outcome] = outcomes.sums(outcome)
            tests |= {f"{outcome} by {name}": outcomes.sums(outcome, *cell) for name, cell in cells.items()}
        tests |= {part: outcomes.sums("next", part=part) for part in _BOTH}
        surface = feed.surface.among(design.surfaces), len(design.surfaces) + 1
        tests["next by surface"] = outcomes.sums("next", *surface)

        by_group: dict[tuple[str, str], InstrumentSums] = {}
        for attribute, levels in groups.items():
            sums = outcomes.sums("next", levels.codes[feed.user], len(levels.names))
            by_group |= {(attribute, name): sums[code] for code, name in enumerate(levels.names)}
        cluster, follows = cluster_u[feed.user], history.used * feed.next(history.used)
        shared = np.array([[np.bincount(cluster, own, CLUSTERS) for own in part] for part in outcomes.shared_22n])
        counts = np.array([len(cluster), follows.sum(), (follows * feed.next(history.witnesses > 0)).sum()])
        scales = np.array([watched**2, stock**2, feed.watch_seconds]) @ history.used
        return cls(tests, by_group, shared, counts, scales)


def user_clusters(feed: FeedViews) -> Array:
    """The cluster of each user code."""
    return (feed.user_keys % np.uint64(CLUSTERS)).astype(np.int64)


class Individuals(Record):
    """How much users differ in carry-over. Each user's own is in users.parquet."""

    spread: Interval | None = None
    """The standard deviation of users' true carry-overs."""
    reliability: float | None = None
    """The mean share of the variance of a user's own estimate that is real."""
    told_apart: bool = False
    statement: str = "The log cannot tell users' carry-overs apart."


@dataclass(frozen=True)
class UserSpread:
    """How users' own carry-overs are spread, which says how far to trust each user's own views."""

    mean: float
    variance: float
    variance_error: float
    first_stage: float
    noise: float
    """The variance of a user's score for each unit of their luck's variation."""
    reliability: float = 0.0
    """The mean over the sample's users."""

    @classmethod
    def fit(cls, outcomes: Responses) -> UserSpread | None:
        """By the method of moments on the sample. None where luck moves nothing."""
        sums, luck = outcomes.by_user(), outcomes.luck
        timing, pooled = luck.weights.design.timing, sums.fit()
        usable = luck.weights.next_weight and sums.users >= MIN_USERS and not timing.sampled
        if not usable or timing.order == "by watch time" or pooled is None or pooled.first_stage_f < WEAK_F:
            return None
        zz, zx, zy = sums.terms.T[5:]
        scores, first_stage = zy - pooled.value * zx, zx.sum() / zz.sum()
        each_view = luck.instruments_2n[0] * (outcomes.next - pooled.value * luck.series["watched"])
        chance = np.bincount(luck.history.feed.user, each_view**2, len(zz))
        # Scores of different views are unrelated unless the user's own carry-over differs from the mean.
        information, weight = (first_stage * zz) ** 2, 1 / (1 + zz / zz[zz > 0].mean()) ** 2
        excess, total = weight * (scores**2 - chance), weight @ information
        variance = excess.sum() / total
        error = np.linalg.norm(excess - variance * weight * information) / total
        if error < 1e-12:
            return None
        spread = cls(pooled.value, variance, error, first_stage, chance.sum() / zz.sum())
        return replace(spread, reliability=spread.apply(outcomes)[1][zz > 0].mean())

    @property
    def likely_variance(self) -> float:
        """An estimate of zero or less does not show that users are all alike."""
        return above_zero(self.variance, self.variance_error)

    def apply(self, outcomes: Responses) -> tuple[Array, Array]:
        """Each user's carry-over, shrunk towards the mean, and the share of its variance that is real."""
        zz, zx, zy = outcomes.by_user().terms.T[5:]
        signal = self.likely_variance * self.first_stage**2 * zz
        step = self.likely_variance * self.first_stage * (zy - self.mean * zx) / (signal + self.noise)
        return self.mean + step, signal / (signal + self.noise)

    def describe(self) -> Individuals:
        """Users are told apart if they clearly differ, and their own estimates are more signal than noise."""
        low, mean, high = np.sqrt((self.variance + np.array([-1.96, 0, 1.96]) * self.variance_error).clip(0))
        high, told_apart = max(high, np.sqrt(self.likely_variance)), low > 0 and self.reliability >= 0.5
        if told_apart:
            statement = f"Users differ in carry-over, and each user's own estimate is {self.reliability:.0%} reliable."
        elif low > 0:
            statement = "Users differ in carry-over, but have too few views each to be told apart: "
            statement += f"each user's own estimate is only {self.reliability:.0%} reliable."
        else:
            statement = "Users cannot be told apart: their own carry-overs differ no more than chance would make them."
        interval = Interval(mean=mean, low=low, high=high)
        return Individuals(spread=interval, reliability=self.reliability, told_apart=told_apart, statement=statement)
