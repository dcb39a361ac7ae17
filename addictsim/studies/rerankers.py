"""The orders that policies are made of. The re-rankers spread exposure over providers, a page at a time.

Each kernel takes the candidates of many sessions end to end, with `bounds` between the sessions, and returns their rows
in the order to show. Candidates must come best first within each session; ties go to the earlier one. `category` is
the provider's code, which starts at 1, and 0 is unknown.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numba
import numpy as np

from addictsim.addiction import Showing
from addictsim.basics import Array
from addictsim.logs.sessions import positions
from addictsim.simulators.features import Features
from addictsim.simulators.rollout import streams, uniform
from addictsim.studies.feeds import StudySessions, VideoLists, show
from addictsim.studies.policies import POLICIES, Policy
from addictsim.studies.providers import Categories, Creators, unpersonalised

CPFAIR, MMR, DPP, CALIBRATED = range(4)
DPP_SIMILARITY = 0.9
"""Between two videos of one category. At 1 a page could never hold both."""
CALIBRATION_SMOOTHING = 0.01
PMMF_PAGES, PMMF_LAMBDA, PMMF_MOMENTUM = 256, 0.1, 0.1
PMMF_STEP = 0.001 / PMMF_PAGES**0.5
PLACE_COST = 0.002
"""What one place in a ranking is worth to a re-ranker: about the gap between neighbours in the NFM's."""
NFM = Policy("nfm", 0.0)
_BARRED = 1e9


@numba.njit(cache=True, nogil=True)
def greedy_pages(
    method: int, strength: float, score: Array, category: Array, share: Array, bounds: Array, page: int
) -> Array:
    """CP-Fair, MMR, DPP or calibrated re-ranking. Each adds a bonus that depends only on the category.

    `share` is that of each candidate's category: in the log for CP-Fair, in the user's history for calibration.
    """
    order, size = np.arange(len(score)), category.max() + 1
    on_page, before = np.zeros(size), np.zeros(size)
    # Only a category's best unshown video can win. `heads` holds those, and `behind` each video's next of its category.
    heads, behind, best_of = np.empty(size, np.int64), np.empty(len(score), np.int64), np.full(size, -1)
    for start, end in zip(bounds[:-1], bounds[1:]):  # noqa: B905, RUF007 (Numba has neither)
        kinds = 0
        for row in range(end - 1, start - 1, -1):
            behind[row], best_of[category[row]] = best_of[category[row]], row
        for row in range(start, end):
            if best_of[category[row]] == row:
                heads[kinds], best_of[category[row]], kinds = row, -1, kinds + 1
        for slot in range(start, end):
            filled = (slot - start) % page
            best, best_gain = 0, -np.inf
            for place in range(kinds):
                row = heads[place]
                code = category[row]
                if method == CPFAIR:
                    # The log's exposure counts as one page, so that a session's first page is re-ranked too.
                    exposure = (before[code] + page * share[row]) / (slot - start - filled + page)
                    gain = score[row] + strength * (1 - exposure)
                else:
                    variety = _variety(method, on_page[code] if code else 0.0, filled, share[row])
                    gain = (1 - strength) * score[row] + strength * variety
                if gain > best_gain or (gain == best_gain and row < heads[best]):
                    best, best_gain = place, gain
            order[slot], heads[best] = heads[best], behind[heads[best]]
            if heads[best] < 0:
                heads[best], kinds = heads[kinds - 1], kinds - 1
            on_page[category[order[slot]]] += 1
            if filled == page - 1 or slot == end - 1:
                for row in order[slot - filled : slot + 1]:
                    on_page[category[row]] = 0
                    before[category[row]] += 1
        for row in range(start, end):
            before[category[row]] = 0
    return order


@numba.njit(cache=True, inline="always")
def _variety(method: int, same: float, filled: int, share: float) -> float:
    """What a video adds to a page of `filled` videos, `same` of them of its category."""
    if method == MMR:  # Carbonell and Goldstein, 1998: minus the greatest similarity
        return -min(same, 1.0)
    if method == DPP:  # Chen et al., 2018: the gain in log det, in closed form for a block kernel
        s = DPP_SIMILARITY
        return np.log((1 - s) * (1 + same * s) / (1 + (same - 1) * s))
    if method != CALIBRATED:
        raise ValueError("unknown re-ranker")
    if share == 0:
        return 0.0
    # Steck, 2018: the fall in KL(history, smoothed page)
    each, floor = (1 - CALIBRATION_SMOOTHING) / (filled + 1), CALIBRATION_SMOOTHING * share
    return share * np.log(((same + 1) * each + floor) / (same * each + floor))


@numba.njit(cache=True, nogil=True)
def pmmf_pages(strength: float, score: Array, category: Array, shares: Array, bounds: Array, page: int) -> Array:
    """P-MMF (Xu et al., 2023). Its budgets span sessions: it serves everyone's first page, then everyone's second.

    `shares` are the log's, by category code. `strength` multiplies the prices; 1 gives the authors' settings.
    """
    order, rho = np.arange(len(score)), (1 + 1 / len(shares)) * shares
    price, gradient, budget, used = np.zeros((4, len(rho)))
    gain, served = np.empty(len(score)), 0
    for depth in range(0, np.diff(bounds).max(), page):
        for session in range(len(bounds) - 1):
            start, end = bounds[session] + depth, bounds[session + 1]
            if start >= end:
                continue
            if served % PMMF_PAGES == 0:
                price[:], gradient[:], budget[:] = 0.0, 0.0, PMMF_PAGES * page * rho
            for row in order[start:end]:
                code = category[row]
                gain[row] = score[row] - strength * price[code] - (_BARRED if budget[code] <= 0 else 0.0)
            used[:] = 0.0
            for slot in range(start, min(start + page, end)):
                best = slot
                for place in range(slot + 1, end):
                    if gain[order[place]] > gain[order[best]]:
                        best = place
                _promote(order, slot, best)
                used[category[order[slot]]] += 1
            for code in range(len(rho)):
                budget[code] -= used[code]
                slack = budget[code] / (PMMF_PAGES * page) - used[code] / page
                gradient[code] += PMMF_MOMENTUM * (slack - gradient[code])
                price[code] -= PMMF_STEP * gradient[code] / rho[code] ** 2
            project_prices(price, rho, PMMF_LAMBDA)
            served += 1
    return order


@numba.njit(cache=True, nogil=True)
def project_prices(price: Array, rho: Array, radius: float) -> None:
    """Move `price` in place to the nearest point, in the norm of ρμ, with Σ max(-ρμ, 0) <= radius."""
    # Michelot's method for the L1 ball: raise the threshold until no more entries fall under it.
    threshold = 0.0
    while True:
        total, count = 0.0, 0
        for code in range(len(rho)):
            if -rho[code] * price[code] > threshold:
                total, count = total - rho[code] * price[code], count + 1
        if count == 0 or (total - radius) / count <= threshold:
            break
        threshold = (total - radius) / count
    for code in range(len(rho)):
        if price[code] < 0:
            price[code] = min(price[code] + threshold / rho[code], 0.0)


@numba.njit(cache=True, nogil=True)
def cap_runs(longest: int, category: Array, bounds: Array) -> Array:
    """Keep any given order, but break a run of `longest` with the next video of another category, if any."""
    order = np.arange(len(category))
    for session in range(len(bounds) - 1):
        run, last, end = 0, 0, bounds[session + 1]
        for slot in range(bounds[session], end):
            place = slot
            while last and run >= longest and place < end and category[order[place]] == last:
                place += 1
            _promote(order, slot, place if place < end else slot)
            run, last = run + 1 if category[order[slot]] == last else 1, category[order[slot]]
    return order


@numba.njit(cache=True, inline="always")
def _promote(order: Array, slot: int, place: int) -> None:
    row = order[place]
    for later in range(place, slot, -1):
        order[later] = order[later - 1]
    order[slot] = row


@dataclass
class Ranker:
    """Orders the candidates of some sessions. Its arrays have a row for each candidate, and serve all policies."""

    basis: Features
    sessions: StudySessions
    page: int
    seed: int
    start: Policy | str = NFM
    """The policy whose ranking the re-rankers adjust."""
    creators: Creators | None = None
    """Without them the providers are the categories."""

    def feeds(self, policy: Policy | str, baseline: VideoLists | None = None) -> VideoLists:
        """What a built-in policy, or one of the user's own, shows in each session. A cap works on `baseline`."""
        if isinstance(policy, str):
            return self.sessions.given[policy]
        ranker = self
        if policy.role == "cap" and baseline:
            ranker = self._of(baseline)
        elif policy.role == "rerank" and self.start != NFM:
            ranker = self._of_start
        lists = ranker.sessions.candidates
        if not len(lists.video):
            return lists
        chosen = POLICIES[policy.kind].apply(ranker, policy.strength)
        return VideoLists(chosen if policy.role == "feed" else lists.video[chosen], lists.lengths)

    def _of(self, lists: VideoLists) -> Ranker:
        return replace(self, sessions=replace(self.sessions, candidates=lists))

    @cached_property
    def _of_start(self) -> Ranker:
        return self._of(self.feeds(self.start))

    @cached_property
    def showing(self) -> Showing:
        """Each candidate's `user`, `video` and `category` codes, and its `duration_seconds`."""
        return show(self.basis, self.sessions.user, self.sessions.candidates)

    @cached_property
    def scores(self) -> Array:
        """The NFM's click scores."""
        return self.basis.clicks.score(self.showing)

    @cached_property
    def relevance(self) -> Array:
        """For a re-ranker, the score to adjust. Any start but the NFM's gives only places, so no scale matters."""
        return self.scores if self.start == NFM else 1 - PLACE_COST * positions(self.sessions.candidates.lengths)

    @property
    def random_draws(self) -> Array:
        """Uniform, and decided by the seed and the session."""
        lengths = self.sessions.candidates.lengths
        return uniform(streams(np.repeat(self.sessions.stream(self.seed), lengths), 3, positions(lengths)))

    @property
    def logged_order(self) -> Array:
        """The rows as they are."""
        return np.arange(len(self.sessions.candidates.video))

    @cached_property
    def nfm_order(self) -> Array:
        """By click score. Ties are broken by video, as the logged order would let the real session show through."""
        return self.best_first(
            self.scores - 1e-12 * uniform(streams(self.basis.catalog.draw_keys("video", self.showing.video) + 1))
        )

    @property
    def platform_order(self) -> Array:
        """By the platform's own score. Videos that it never scored for the user come last, as they were."""
        assert self.sessions.platform_scores is not None
        return self.best_first(self.sessions.platform_scores)

    @property
    def unpersonalised(self) -> Array:
        """Other videos in place of the candidates, which nothing about the user chose."""
        return unpersonalised(self.basis, self.sessions.stream(self.seed), self.sessions.candidates.lengths)

    def best_first(self, values: Array) -> Array:
        """The rows of each session, from the highest value to the lowest."""
        lengths = self.sessions.candidates.lengths
        if lengths.min() == lengths.max():
            order = np.argsort(-values.reshape(len(lengths), -1), axis=1, kind="stable")
            return (order + self.sessions.candidates.bounds[:-1, None]).ravel()
        return np.lexsort((-values, np.repeat(np.arange(len(lengths)), lengths)))

    def capped(self, longest: int) -> Array:
        """The rows as they are, but with longer runs of one category broken up."""
        return cap_runs(longest, self.showing.category + 1, self.sessions.candidates.bounds)

    def cpfair(self, weight: float) -> Array:
        """Favours the providers that the session has shown least."""
        return self._greedy(CPFAIR, weight, self._log_shares[self.provider])

    def mmr(self, weight: float) -> Array:
        """Penalises a provider that is already on the page."""
        return self._greedy(MMR, weight, np.zeros(len(self.showing)))

    def dpp(self, weight: float) -> Array:
        """Favours the video that adds most to the page's log-determinant."""
        return self._greedy(DPP, weight, np.zeros(len(self.showing)))

    def calibrated(self, weight: float) -> Array:
        """Brings each page towards the providers of the user's history, which starts from one view like the log's."""
        own, every = self._providers.own_views(self.showing), self.basis.habits.views("user", self.showing)
        return self._greedy(CALIBRATED, weight, (own + self._log_shares[self.provider]) / (every + 1))

    def pmmf(self, factor: float) -> Array:
        """Prices each provider by what is left of its budget."""
        ranked, bounds = self._ranked, self.sessions.candidates.bounds
        score, provider = self.relevance[ranked], self.provider[ranked]
        # Budgets are shared by fixed blocks of sessions, so that it does not matter which worker plays a block.
        parts = []
        for first in range(0, len(self.sessions), PMMF_PAGES):
            block = bounds[first : first + PMMF_PAGES + 1]
            rows = slice(block[0], block[-1])
            codes, shares = provider[rows], self._log_shares
            if self.creators and len(codes):
                # Every page updates every price, and most of a platform's creators have no candidate in a block.
                present, codes = np.unique(codes, return_inverse=True)
                shares = shares[present] / shares[present].sum()
            parts.append(block[0] + pmmf_pages(factor, score[rows], codes, shares, block - block[0], self.page))
        return ranked[np.concatenate(parts)]

    def _greedy(self, method: int, weight: float, share: Array) -> Array:
        ranked, bounds = self._ranked, self.sessions.candidates.bounds
        columns = self.relevance[ranked], self.provider[ranked], share[ranked]
        return ranked[greedy_pages(method, weight, *columns, bounds, self.page)]

    @cached_property
    def provider(self) -> Array:
        """Each candidate's category or creator, from 1. Unknown is 0."""
        return self._providers.codes(self.showing)

    @property
    def _providers(self) -> Categories | Creators:
        return self.creators or Categories(self.basis)

    @property
    def _ranked(self) -> Array:
        return self.nfm_order if self.start == NFM else self.logged_order

    @cached_property
    def _log_shares(self) -> Array:
        """Each provider's share of training views, unknown first. Half a view each keeps every share above zero."""
        views = self._providers.views + 0.5
        return views / views.sum()
