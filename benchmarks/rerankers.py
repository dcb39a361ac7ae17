"""The re-rankers against numerical solvers: P-MMF's projection and speed beside cvxpy, and CP-Fair beside an LP.

python -m benchmarks.rerankers
"""

import argparse
import time
from collections.abc import Callable

import cvxpy
import numpy as np
from scipy.optimize import linprog

from addictsim.basics import Array
from addictsim.studies import rerankers


def solve_projection(price: Array, rho: Array, radius: float, exact: bool = True) -> Array:
    """P-MMF's dual constraint in its authors' form: every running sum of the sorted ρμ is at least -radius."""
    order, scaled = np.argsort(rho * price), cvxpy.Variable(len(rho))
    problem = cvxpy.Problem(
        cvxpy.Minimize(cvxpy.sum_squares(scaled - (rho * price)[order])), [cvxpy.cumsum(scaled) >= -radius]
    )
    problem.solve(**({"solver": "OSQP", "eps_abs": 1e-11, "eps_rel": 1e-11, "max_iter": 10**6} if exact else {}))
    return np.asarray(scaled.value)[np.argsort(order)] / rho


def pmmf_with_solver(score_nk: Array, category_nk: Array, shares: Array, page: int, exact: bool = True) -> Array:
    """P-MMF in plain NumPy with one solve a page: everyone's first page, then everyone's second."""
    rho, pages = (1 + 1 / len(shares)) * shares, rerankers.PMMF_PAGES
    shown: list[list[int]] = [[] for _ in score_nk]
    for served in range(len(score_nk) * -(-score_nk.shape[1] // page)):
        if served % pages == 0:
            price, gradient, budget = np.zeros(len(rho)), np.zeros(len(rho)), pages * page * rho
        session = served % len(score_nk)
        left = np.setdiff1d(np.arange(score_nk.shape[1]), shown[session])
        category = category_nk[session, left]
        gain = score_nk[session, left] - price[category] - 1000.0 * (budget[category] <= 0)
        top = np.argsort(-gain, kind="stable")[:page]
        shown[session] += left[top].tolist()
        used = np.bincount(category[top], minlength=len(rho))
        budget = budget - used
        gradient = 0.1 * (budget / (pages * page) - used / page) + 0.9 * gradient
        price = solve_projection(price - 0.001 / pages**0.5 * gradient / rho**2, rho, 0.1, exact)
    return np.array(shown)


def cpfair_with_solver(score: Array, category: Array, shares: Array, strength: float, page: int) -> list[set[int]]:
    """One session's pages, each from a linear programme over the videos not yet shown."""
    left, exposure, pages = np.arange(len(score)), page * shares, []
    while len(left):
        gain = score[left] + strength * (1 - exposure[category[left]] / exposure.sum())
        chosen = linprog(-gain, A_eq=np.ones((1, len(left))), b_eq=[min(page, len(left))], bounds=(0, 1)).x > 0.5
        pages.append(set(left[chosen].tolist()))
        exposure, left = exposure + np.bincount(category[left[chosen]], minlength=len(shares)), left[~chosen]
    return pages


def candidates(rng: np.random.Generator, sessions: int, videos: int, categories: int) -> tuple[Array, Array, Array]:
    """Scores, best first, and categories by session, and the categories' shares."""
    shares = rng.dirichlet(np.full(categories, 2.0))
    return -np.sort(-rng.random((sessions, videos))), rng.choice(categories, (sessions, videos), p=shares), shares


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=101)
    rng, page = np.random.default_rng(parser.parse_args().seed), 5
    errors, moved = [], 0
    for _ in range(200):
        size = rng.integers(2, 60)
        price, rho, radius = rng.normal(0, 1, size), 0.01 + rng.dirichlet(np.ones(size)), rng.uniform(0.01, 0.5)
        ours = price.copy()
        rerankers.project_prices(ours, rho, radius)
        errors.append(np.abs(ours - solve_projection(price, rho, radius)).max())
        moved += (ours != price).any()
    print(f"P-MMF projection: largest difference {max(errors):.1e} in 200 problems, {moved} with the constraint active")

    score_nk, category_nk, shares = candidates(rng, 64, 50, 30)
    bounds = np.arange(0, score_nk.size + 1, 50)

    def compiled() -> Array:
        return rerankers.pmmf_pages(1.0, score_nk.ravel(), category_nk.ravel(), shares, bounds, page)

    same = (compiled().reshape(64, 50) % 50 == pmmf_with_solver(score_nk, category_nk, shares, page)).all(1).sum()
    theirs = cpu_seconds(lambda: pmmf_with_solver(score_nk, category_nk, shares, page, exact=False), 1)
    ours_seconds = cpu_seconds(compiled, 200)
    print(f"P-MMF: {same} of 64 feeds identical; {640 / ours_seconds:,.0f} pages a second against {640 / theirs:,.0f}")
    print(f"P-MMF is {theirs / ours_seconds:,.0f} times as fast as with a cvxpy solve per page")

    share = shares[category_nk.ravel()]
    order = rerankers.greedy_pages(rerankers.CPFAIR, 0.5, score_nk.ravel(), category_nk.ravel(), share, bounds, page)
    solved = [
        own for s, c in zip(score_nk, category_nk, strict=True) for own in cpfair_with_solver(s, c, shares, 0.5, page)
    ]
    agreed = sum(set(own) == other for own, other in zip(order.reshape(-1, page) % 50, solved, strict=True))
    print(f"CP-Fair: {agreed} of {len(solved)} pages are the LP solver's")


if __name__ == "__main__":
    main()
