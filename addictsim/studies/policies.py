"""From a policy's name to the feeds that it shows, and the sessions that it stops."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from addictsim.addiction.catalog import Showing
from addictsim.addiction.utility import to_consumption, to_seconds
from addictsim.basics import Array
from addictsim.logs.sessions import positions
from addictsim.simulators.basis import Basis
from addictsim.simulators.rollout import Played, streams, uniform
from addictsim.studies import rerankers
from addictsim.studies.candidates import Lists, Slate
from addictsim.studies.config import Policy

NFM = Policy("nfm", 0.0)
_GREEDY = {"cpfair": rerankers.CPFAIR, "mmr": rerankers.MMR, "dpp": rerankers.DPP, "calibrated": rerankers.CALIBRATED}


@dataclass(frozen=True)
class Arm:
    """One thing to simulate: a known policy, or the name of one of the user's own feeds."""

    policy: Policy | str
    take_up: float = 1.0
    """The share of a stop's prompts that end the session."""

    @property
    def role(self) -> str:
        return "given" if isinstance(self.policy, str) else self.policy.role

    @property
    def label(self) -> str:
        return self.policy if isinstance(self.policy, str) else self.policy.label


def show(basis: Basis, user: Array, lists: Lists) -> Showing:
    return basis.catalog.show(np.repeat(user, lists.lengths), lists.video)


@dataclass
class Ranker:
    """Orders the candidates of a slate. Scores are worked out once for all policies."""

    basis: Basis
    slate: Slate
    page: int
    seed: int

    def feeds(self, policy: Policy | str, baseline: Lists | None = None) -> Lists:
        """A cap works on `baseline`."""
        if isinstance(policy, str):
            return self.slate.given[policy]
        lists = baseline or self.slate.candidates if policy.kind == "cap" else self.slate.candidates
        if policy.kind == "logged" or not len(lists.video):
            return lists
        if policy.kind == "cap":
            category = self.basis.catalog.video_category[lists.video] + 1
            order = rerankers.cap_runs(int(policy.strength), category, lists.bounds)
        elif policy.kind == "random":
            luck = streams(np.repeat(self.slate.stream(self.seed), lists.lengths), 3, positions(lists.lengths))
            order = self._best_first(uniform(luck))
        else:
            order = self._ranking if policy == NFM else self._ranking[self._rerank(policy)]
        return Lists(lists.video[order], lists.lengths)

    @cached_property
    def scores(self) -> Array:
        return self.basis.clicks.score(self._showing)

    def _rerank(self, policy: Policy) -> Array:
        score, category = self.scores[self._ranking], self._showing.category[self._ranking] + 1
        bounds = self.slate.candidates.bounds
        if policy.kind != "pmmf":
            share = self._user_shares[self._ranking] if policy.kind == "calibrated" else self._log_shares[category]
            method = _GREEDY[policy.kind]
            return rerankers.greedy_pages(method, policy.strength, score, category, share, bounds, self.page)
        # Budgets are shared by fixed blocks of sessions, so that it does not matter how blocks are dealt to workers.
        parts = []
        for first in range(0, len(self.slate), rerankers.PMMF_PAGES):
            block = bounds[first : first + rerankers.PMMF_PAGES + 1]
            rows, shares = slice(block[0], block[-1]), self._log_shares
            order = rerankers.pmmf_pages(
                policy.strength, score[rows], category[rows], shares, block - block[0], self.page
            )
            parts.append(block[0] + order)
        return np.concatenate(parts)

    def _best_first(self, values: Array) -> Array:
        lengths = self.slate.candidates.lengths
        if lengths.min() == lengths.max():
            order = np.argsort(-values.reshape(len(lengths), -1), axis=1, kind="stable")
            return (order + self.slate.candidates.bounds[:-1, None]).ravel()
        return np.lexsort((-values, np.repeat(np.arange(len(lengths)), lengths)))

    @cached_property
    def _showing(self) -> Showing:
        return show(self.basis, self.slate.user, self.slate.candidates)

    @cached_property
    def _ranking(self) -> Array:
        # Ties are broken by video, as the logged order would let the real session show through.
        luck = streams(self.basis.catalog.luck("video", self._showing.video) + 1)
        return self._best_first(self.scores - 1e-12 * uniform(luck))

    @cached_property
    def _log_shares(self) -> Array:
        """Each category's share of training views, unknown first. Half a view each keeps every share above zero."""
        views, seen = np.full(len(self.basis.catalog.categories) + 1, 0.5), self.basis.habits.tables["category_views"]
        views[: len(seen)] += seen
        return views / views.sum()

    @cached_property
    def _user_shares(self) -> Array:
        """The share of each candidate's category in its user's history, which starts from one view like the log's."""
        own, every = (self.basis.habits.views(key, self._showing) for key in ("user_category", "user"))
        return (own + self._log_shares[self._showing.category + 1]) / (every + 1)


def stop(played: Played, policy: Policy, take_up: float, stream: Array, applies: Array) -> Played:
    """End sessions early. A limit cuts the video that is playing; a break is offered once that video ends.

    Until then the user sees what they would have seen anyway, so nothing needs simulating again.
    """
    seconds, period = to_seconds(played.consumption), 60 * policy.strength
    session, position = np.repeat(np.arange(len(stream)), played.views), positions(played.views)
    starts, total = np.cumsum(played.views) - played.views, np.cumsum(seconds)
    after = total - (total - seconds)[starts][session]
    before = np.where(position > 0, np.roll(after, 1), 0.0)
    due = np.flatnonzero((after // period > before // period) & applies[session])
    due = due[uniform(streams(stream[session[due]], position[due], 2)) < take_up]
    stopped, first = np.unique(session[due], return_index=True)
    last, views, left, consumption = due[first], played.views.copy(), played.left.copy(), played.consumption.copy()
    views[stopped], left[stopped] = position[last] + 1, True
    if policy.kind == "limit":
        consumption[last] = to_consumption(period - before[last])
    kept = position < views[session]
    cut = replace(played, source=played.source[kept], features=played.features[kept])
    return replace(cut, consumption=consumption[kept], views=views, left=left)
