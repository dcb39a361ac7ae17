"""Re-rankers with categories as providers, a page at a time.

Each takes the candidates of many sessions end to end, with `bounds` between the sessions, and returns their rows in
the order to show. Candidates must come best first within each session; ties go to the earlier one. Category codes
start at 1, and 0 is unknown.
"""

import numba
import numpy as np

from addictsim.basics import Array

CPFAIR, MMR, DPP, CALIBRATED = range(4)
DPP_SIMILARITY = 0.9
"""Between two videos of one category. At 1 a page could never hold both."""
CALIBRATION_SMOOTHING = 0.01
PMMF_PAGES, PMMF_LAMBDA, PMMF_MOMENTUM = 256, 0.1, 0.1
PMMF_STEP = 0.001 / PMMF_PAGES**0.5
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
