"""Play every arm of a study on a chunk of sessions. Chunks are independent, and their sums add up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numba
import numpy as np

from addictsim.addiction.catalog import Showing
from addictsim.basics import Array, Mapper, Progress
from addictsim.simulators.basis import Basis
from addictsim.simulators.interface import Simulator
from addictsim.simulators.rollout import Feeds, Played, play, streams, uniform
from addictsim.studies import tally
from addictsim.studies.candidates import Lists, Slate
from addictsim.studies.config import Policy, StudyConfig
from addictsim.studies.policies import NFM, Arm, Ranker, show, stop
from addictsim.studies.rerankers import PMMF_PAGES

CLUSTERS = 40
"""Users are dealt into this many random groups, so that the sums have one size however many users there are."""
CHUNK_PLAYS = 16_384


@dataclass(frozen=True)
class Chunk:
    slate: Slate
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


@dataclass(frozen=True)
class Part:
    clusters: Array
    sums_cagms: Array
    """Cluster × arm × group × member × the sums of `tally`."""


@dataclass(frozen=True)
class _Shown:
    """One policy's feeds and their plays, for the sessions in `rows`: those whose feed is not empty."""

    lists: Lists
    rows: Array
    showing: Showing
    click_score: Array
    stream: Array
    played: Played


@dataclass(frozen=True)
class Trial:
    basis: Basis
    simulator: Simulator
    arms: list[Arm]
    """The first is the baseline."""
    config: StudyConfig
    samples: int
    support_2f: Array
    seed: int
    one_user: bool = False
    """Then only the members can show how much the draws matter, so they must not share them."""

    def __call__(self, chunk: Chunk) -> Part:
        clusters, starts = np.unique(chunk.cluster, return_index=True)
        sums = np.zeros((len(clusters), len(self.arms), len(chunk.groups_gn), self.simulator.members, tally.WIDTH))
        for a, sums_nms in enumerate(self._sessions(chunk)):
            for c, rows in enumerate(map(slice, starts, np.append(starts[1:], len(chunk.cluster)))):
                sums[c, a] = np.tensordot(chunk.groups_gn[:, rows], sums_nms[rows], 1)
        return Part(clusters, sums)

    def run(self, whole: Chunk, mapper: Mapper, progress: Progress) -> Array:
        """The sums of all chunks, cluster × arm × group × member × sum."""
        size = PMMF_PAGES * max(CHUNK_PLAYS // (PMMF_PAGES * self.simulator.members * self.samples), 1)
        spans = [np.arange(first, min(first + size, len(whole.slate))) for first in range(0, len(whole.slate), size)]
        chunks = [
            Chunk(whole.slate[r], whole.cluster[r], whole.treated[r], whole.groups_gn[:, r], first=r[0]) for r in spans
        ]
        shape = (whole.cluster[-1] + 1, len(self.arms), len(whole.groups_gn), self.simulator.members, tally.WIDTH)
        total = np.zeros(shape)
        progress(0, len(chunks))
        for done, part in enumerate(mapper(replace(self, one_user=whole.cluster[-1] == 0), chunks), 1):
            total[part.clusters] += part.sums_cagms
            progress(done, len(chunks))
        return total

    def _sessions(self, chunk: Chunk) -> Iterator[Array]:
        """For each arm, session × member × sum."""
        ranker, copies = Ranker(self.basis, chunk.slate, self.config.page, self.seed), self._copies
        base = self._play(chunk, ranker.feeds(self.arms[0].policy))

        def feeds(policy: Policy | str) -> Lists:
            lists = ranker.feeds(policy, base.lists)
            return lists.where(chunk.treated | (lists.lengths == 0), base.lists)

        for arm in self.arms:
            lists = base.lists if arm.role == "stop" else feeds(arm.policy)
            agreed = _common_start(lists.video, lists.bounds, base.lists.video, base.lists.bounds)
            shown = base if agreed.min() == _WHOLE else self._play(chunk, lists)
            sums_nms = np.zeros((len(chunk.slate), self.simulator.members, tally.WIDTH))
            if not len(shown.rows):
                yield sums_nms
                continue
            played = shown.played
            if isinstance(arm.policy, Policy) and arm.role == "stop":
                played = stop(played, arm.policy, arm.take_up, shown.stream, np.tile(chunk.treated[shown.rows], copies))
            settings = self.support_2f, self.config.long_minutes, self.basis.utility
            sums = tally.tally(played, shown.showing, shown.click_score, *settings)
            # A feed that goes on where the baseline's ends, or the reverse, changes only those who get that far.
            reach = played.views + ~played.left
            sums[:, tally.CHANGED] = np.tile(agreed[shown.rows], copies) < reach
            if arm.role == "stop":
                sums[:, tally.CHANGED] = played.minutes < shown.played.minutes
            if arm.role == "rerank":
                ranked = feeds(NFM)
                agreed = _common_start(lists.video, lists.bounds, ranked.video, ranked.bounds)
                sums[:, tally.RERANKED] = np.tile(agreed[shown.rows], copies) < reach
            by_member = sums.reshape(self.simulator.members, self.samples, len(shown.rows), -1).sum(1)
            sums_nms[shown.rows] = by_member.swapaxes(0, 1)
            yield sums_nms

    @property
    def _copies(self) -> int:
        return self.simulator.members * self.samples

    def _play(self, chunk: Chunk, lists: Lists) -> _Shown:
        slate = chunk.slate
        rows, showing = np.flatnonzero(lists.lengths), show(self.basis, slate.user, lists)
        copy = np.repeat(np.arange(self._copies), len(rows))
        stream = streams(np.tile(slate.stream(self.seed)[rows], self._copies), copy)
        feeds = Feeds(showing, np.tile(lists.bounds[rows], self._copies), np.tile(lists.lengths[rows], self._copies))
        member, leaving = copy // self.samples, self.config.leaving
        # Most of a session's variance is in when it ends. That draw is spread evenly over samples and over sessions (by
        # the golden ratio), and is the same for all members, so that they differ by their models and not by luck.
        offset = (uniform(streams(self.seed, 7)) + (chunk.first + rows) * (5**0.5 - 1) / 2) % 1
        resolve = None if self.one_user else (copy % self.samples + np.tile(offset, self._copies)) / self.samples
        played = play(self.basis, self.simulator, feeds, stream, member, leaving, tally.KEPT_COLUMNS, resolve)
        # Most of an extended feed is never reached, and needs no score.
        reached, click_score = np.flatnonzero(np.bincount(played.source)), np.zeros(len(showing))
        click_score[reached] = self.basis.clicks.score(showing[reached])
        return _Shown(lists, rows, showing, click_score, stream, played)


def deal(slate: Slate, seed: int) -> tuple[Slate, Array]:
    """Put each user's sessions into one of the clusters at random, and sort the sessions by cluster."""
    rank = np.unique(streams(seed, 4, slate.person), return_inverse=True)[1]
    order = np.lexsort((slate.stream(seed), rank % CLUSTERS))
    return slate[order], rank[order] % CLUSTERS


_WHOLE = 2**31


@numba.njit(cache=True, nogil=True)
def _common_start(video: Array, bounds: Array, other: Array, other_bounds: Array) -> Array:
    """How many videos two feeds of each session share before they part, or _WHOLE where they never do."""
    agreed = np.zeros(len(bounds) - 1, np.int64)
    for s in range(len(agreed)):
        length, other_length = bounds[s + 1] - bounds[s], other_bounds[s + 1] - other_bounds[s]
        while (
            agreed[s] < min(length, other_length) and video[bounds[s] + agreed[s]] == other[other_bounds[s] + agreed[s]]
        ):
            agreed[s] += 1
        if agreed[s] == length == other_length:
            agreed[s] = _WHOLE
    return agreed
