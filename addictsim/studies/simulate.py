"""Play every arm of a study on a chunk of sessions. Chunks are independent, and their sums add up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numba
import numpy as np
import polars as pl

from addictsim.addiction import Showing
from addictsim.addiction.utility import to_consumption, to_seconds, with_utility_terms
from addictsim.basics import Array, Mapper, Progress
from addictsim.logs.sessions import positions
from addictsim.simulators.features import FEATURE_NAMES, Features
from addictsim.simulators.interface import Simulator
from addictsim.simulators.rollout import Feeds, Played, play, streams, uniform
from addictsim.studies import StudyConfig
from addictsim.studies.feeds import StudySessions, VideoLists, show
from addictsim.studies.live import LivePolicy
from addictsim.studies.outcomes import WIDTH, Views, session_sums
from addictsim.studies.policies import POLICIES, Policy
from addictsim.studies.providers import Creators
from addictsim.studies.rerankers import NFM, PMMF_PAGES, Ranker

CLUSTERS = 40
"""Users are put into this many random groups, so that the sums have one size however many users there are."""
CHUNK_PLAYS = 16_384
_WHOLE = 2**31
WATCHED_FEATURES = {
    "expected_consumption": "appeal",
    "full_consumption": "duration",
    "video_views": "popularity",
    "log_position": "position",
    "long_stock": "stock",
    "category_run": "category run",
    "recent_repeats": "repeats",
}
"""The features by which a policy can take a simulator away from its training data."""
KEPT_COLUMNS = [FEATURE_NAMES.index(name) for name in WATCHED_FEATURES]
DIAGNOSTICS = ("plays", "views", "ran_out", "changed", "reranked", "outside", *WATCHED_FEATURES)
"""The counts that follow the outcomes' sums in each session's row, and say how far to trust them."""
_WIDTH = WIDTH + len(DIAGNOSTICS)


@dataclass(frozen=True)
class Arm:
    """One thing to simulate: a known policy, a live one, or the name of one of the user's own feeds."""

    policy: Policy | LivePolicy | str
    take_up: float = 1.0
    """The share of a stop's prompts that end the session."""

    @property
    def role(self) -> str:
        """As in `PolicyKind`, or "live", or "given" for the user's own feeds."""
        if isinstance(self.policy, LivePolicy):
            return "live"
        return "given" if isinstance(self.policy, str) else self.policy.role

    @property
    def label(self) -> str:
        """The name that readers see."""
        if isinstance(self.policy, LivePolicy):
            return self.policy.name
        return self.policy if isinstance(self.policy, str) else self.policy.label


class Watched(NamedTuple):
    """What a stop knows of each view: its place in the session, and the session's watch time before and after it."""

    position: Array
    seconds_before: Array
    seconds_after: Array


@dataclass(frozen=True)
class Chunk:
    """Sessions that are played together."""

    sessions: StudySessions
    cluster: Array
    """Each session's, in rising order."""
    treated: Array
    """Whether the policies apply to each session."""
    groups_gn: Array
    """Whether each session belongs to each group. The first is everyone."""
    group_names: tuple[tuple[str, str], ...] = ()
    """The attribute and the name of each group after the first."""
    first: int = 0
    """How many of the study's sessions come before these."""

    @classmethod
    def of(cls, sessions: StudySessions, treated: Array, groups: dict[tuple[str, str], Array], seed: int) -> Chunk:
        """All of a study's sessions. `treated` and each group are by user code."""
        sessions, cluster = assign_clusters(sessions, seed)
        groups_gn = np.stack([np.ones(len(sessions), bool), *(members[sessions.user] for members in groups.values())])
        return cls(sessions, cluster, treated[sessions.user], groups_gn, tuple(groups))


@dataclass(frozen=True)
class _Shown:
    """One policy's feeds and their plays, for the sessions in `rows`: those whose feed is not empty."""

    lists: VideoLists
    rows: Array
    showing: Showing
    click_score: Array
    stream: Array
    played: Played


@dataclass(frozen=True)
class Simulation:
    """Plays every arm on any chunk."""

    basis: Features
    simulator: Simulator
    arms: list[Arm]
    """The first is the baseline."""
    config: StudyConfig
    samples: int
    support_2f: Array
    seed: int
    one_user: bool = False
    """Then only the members can show how much the draws matter, so they must not share them."""
    start: Policy | str = NFM
    """The policy whose ranking the re-rankers adjust."""
    creators: Creators | None = None

    def __call__(self, chunk: Chunk) -> tuple[Array, Array]:
        clusters, starts = np.unique(chunk.cluster, return_index=True)
        sums = np.zeros((len(clusters), len(self.arms), len(chunk.groups_gn), self.simulator.members, _WIDTH))
        for a, sums_nms in enumerate(self._sessions(chunk)):
            for c, rows in enumerate(map(slice, starts, np.append(starts[1:], len(chunk.cluster)), strict=True)):
                sums[c, a] = np.tensordot(chunk.groups_gn[:, rows], sums_nms[rows], 1)
        return clusters, sums

    def run(self, whole: Chunk, mapper: Mapper, progress: Progress) -> Array:
        """The sums of all chunks, cluster × arm × group × member × sum."""
        size = PMMF_PAGES * max(CHUNK_PLAYS // (PMMF_PAGES * self.simulator.members * self.samples), 1)
        chunks = [
            Chunk(whole.sessions[rows], whole.cluster[rows], whole.treated[rows], whole.groups_gn[:, rows], (), rows[0])
            for rows in np.split(np.arange(len(whole.sessions)), range(size, len(whole.sessions), size))
        ]
        shape = (whole.cluster[-1] + 1, len(self.arms), len(whole.groups_gn), self.simulator.members, _WIDTH)
        total = np.zeros(shape)
        progress(0, len(chunks))
        for done, (clusters, sums) in enumerate(mapper(replace(self, one_user=whole.cluster[-1] == 0), chunks), 1):
            total[clusters] += sums
            progress(done, len(chunks))
        return total

    def _sessions(self, chunk: Chunk) -> Iterator[Array]:
        """For each arm, session × member × sum."""
        ranker = Ranker(self.basis, chunk.sessions, self.config.page, self.seed, self.start, self.creators)
        copies = self._copies
        assert not isinstance(self.arms[0].policy, LivePolicy)
        base = self._play(chunk, ranker.feeds(self.arms[0].policy))

        def feeds(policy: Policy | LivePolicy | str) -> VideoLists:
            lists = base.lists if isinstance(policy, LivePolicy) else ranker.feeds(policy, base.lists)
            return lists.where(chunk.treated | (lists.lengths == 0), base.lists)

        for arm in self.arms:
            lists = base.lists if arm.role == "stop" else feeds(arm.policy)
            agreed = _common_start(lists.video, lists.bounds, base.lists.video, base.lists.bounds)
            live = arm.policy if isinstance(arm.policy, LivePolicy) else None
            shown = base if agreed.min() == _WHOLE and not live else self._play(chunk, lists, live)
            sums_nms = np.zeros((len(chunk.sessions), self.simulator.members, _WIDTH))
            if not len(shown.rows):
                yield sums_nms
                continue
            played = shown.played
            if isinstance(arm.policy, Policy) and arm.role == "stop":
                played = stop(played, arm.policy, arm.take_up, shown.stream, np.tile(chunk.treated[shown.rows], copies))
            # A feed that goes on where the baseline's ends, or the reverse, changes only those who get that far.
            reach, reranked = played.views + ~played.left, np.zeros_like(played.left)
            changed = np.tile(agreed[shown.rows], copies) < reach
            if arm.role == "stop":
                changed = played.minutes < shown.played.minutes
            if live:
                in_order = np.repeat(np.tile(lists.bounds[shown.rows], copies), played.views) + positions(played.views)
                changed = np.logical_or.reduceat(played.source != in_order, np.cumsum(played.views) - played.views)
            if arm.role == "rerank":
                ranked = feeds(self.start)
                agreed = _common_start(lists.video, lists.bounds, ranked.video, ranked.bounds)
                reranked = np.tile(agreed[shown.rows], copies) < reach
            sums = self._sums(played, shown, changed, reranked)
            by_member = sums.reshape(self.simulator.members, self.samples, len(shown.rows), -1).sum(1)
            sums_nms[shown.rows] = by_member.swapaxes(0, 1)
            yield sums_nms

    def _sums(self, played: Played, shown: _Shown, changed: Array, reranked: Array) -> Array:
        session = np.repeat(np.arange(len(played.views)), played.views)
        columns = {
            "user": session,
            "position": positions(played.views),
            "session_length": played.views.astype(np.int32)[session],
            "watch_seconds": to_seconds(played.consumption),
            "duration_seconds": shown.showing.duration_seconds[played.source],
            "category": shown.showing.category[played.source],
            "click_score": shown.click_score[played.source],
            "surprise": played.consumption - played.features[:, 0],
        }
        table = with_utility_terms(pl.DataFrame(columns), self.basis.utility)
        views = Views(table, played.views, self.config.long_minutes)
        outside = ~((self.support_2f[0] <= played.features) & (played.features <= self.support_2f[1]))
        counts = {"plays": np.ones(len(changed)), "views": played.views, "ran_out": ~played.left, "changed": changed}
        counts |= {"reranked": reranked, "outside": views.total(outside.any(1))}
        counts |= dict(zip(WATCHED_FEATURES, views.total(outside).T, strict=True))
        return np.column_stack([session_sums(views), *(counts[name] for name in DIAGNOSTICS)])

    @property
    def _copies(self) -> int:
        return self.simulator.members * self.samples

    def _play(self, chunk: Chunk, lists: VideoLists, live: LivePolicy | None = None) -> _Shown:
        sessions = chunk.sessions
        rows, showing = np.flatnonzero(lists.lengths), show(self.basis, sessions.user, lists)
        copy = np.repeat(np.arange(self._copies), len(rows))
        stream = streams(np.tile(sessions.stream(self.seed)[rows], self._copies), copy)
        feeds = Feeds(showing, np.tile(lists.bounds[rows], self._copies), np.tile(lists.lengths[rows], self._copies))
        member, leaving = copy // self.samples, self.config.leaving
        # Most of a session's variance is in when it ends. That draw is spread evenly over samples and over sessions (by
        # the golden ratio), and is the same for all members, so that they differ by their models and not by chance.
        offset = (uniform(streams(self.seed, 7)) + (chunk.first + rows) * (5**0.5 - 1) / 2) % 1
        resolve = None if self.one_user else (copy % self.samples + np.tile(offset, self._copies)) / self.samples
        pick = live.picker(self.basis, feeds, stream, np.tile(chunk.treated[rows], self._copies)) if live else None
        played = play(self.basis, self.simulator, feeds, stream, member, leaving, KEPT_COLUMNS, resolve, pick)
        # Most of an extended feed is never reached, and needs no score.
        reached, click_score = np.flatnonzero(np.bincount(played.source)), np.zeros(len(showing))
        click_score[reached] = self.basis.clicks.score(showing[reached])
        return _Shown(lists, rows, showing, click_score, stream, played)


def diagnostics(sums: Array) -> dict[str, float]:
    """The totals of `DIAGNOSTICS` over all but the last axis of a simulation's sums."""
    return dict(zip(DIAGNOSTICS, sums[..., WIDTH:].reshape(-1, len(DIAGNOSTICS)).sum(0), strict=True))


def stop(played: Played, policy: Policy, take_up: float, stream: Array, applies: Array) -> Played:
    """End sessions early. A limit cuts the video that is playing; a break is offered once that video ends.

    Until then the user sees what they would have seen anyway, so nothing needs simulating again.
    """
    seconds, kind = to_seconds(played.consumption), POLICIES[policy.kind]
    session, position = np.repeat(np.arange(len(stream)), played.views), positions(played.views)
    starts, total = np.cumsum(played.views) - played.views, np.cumsum(seconds)
    after = total - (total - seconds)[starts][session]
    before = np.where(position > 0, np.roll(after, 1), 0.0)
    due = np.flatnonzero(kind.apply(Watched(position, before, after), policy.strength) & applies[session])
    due = due[uniform(streams(stream[session[due]], position[due], 2)) < take_up]
    stopped, first = np.unique(session[due], return_index=True)
    last, views, left, consumption = due[first], played.views.copy(), played.left.copy(), played.consumption.copy()
    views[stopped], left[stopped] = position[last] + 1, True
    if kind.cuts_video:
        consumption[last] = to_consumption(60 * policy.strength - before[last])
    kept = position < views[session]
    cut = replace(played, source=played.source[kept], features=played.features[kept])
    return replace(cut, consumption=consumption[kept], views=views, left=left)


def assign_clusters(sessions: StudySessions, seed: int) -> tuple[StudySessions, Array]:
    """Put each user's sessions into one of the clusters at random, and sort the sessions by cluster."""
    rank = np.unique(streams(seed, 4, sessions.person), return_inverse=True)[1]
    order = np.lexsort((sessions.stream(seed), rank % CLUSTERS))
    return sessions[order], rank[order] % CLUSTERS


@numba.njit(cache=True, nogil=True)
def _common_start(video: Array, bounds: Array, other: Array, other_bounds: Array) -> Array:
    """How many videos two feeds of each session share before they part, or _WHOLE where they never do."""
    agreed = np.zeros(len(bounds) - 1, np.int64)
    for s in range(len(agreed)):
        one, two = video[bounds[s] : bounds[s + 1]], other[other_bounds[s] : other_bounds[s + 1]]
        while agreed[s] < min(len(one), len(two)) and one[agreed[s]] == two[agreed[s]]:
            agreed[s] += 1
        if agreed[s] == len(one) == len(two):
            agreed[s] = _WHOLE
    return agreed
