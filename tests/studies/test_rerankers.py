import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import rel_entr

from addictsim.studies import rerankers

solvers = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "rerankers.py")))
quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds = st.integers(0, 10**6)


@quick
@given(seeds, st.integers(1, 30), st.floats(0.01, 2))
def test_the_projection_is_the_solvers(seed, size, radius):
    rng = np.random.default_rng(seed)
    price, rho = rng.normal(0, 2, size), 0.01 + rng.dirichlet(np.ones(size))
    expected = solvers.solve_projection(price, rho, radius)
    rerankers.project_prices(price, rho, radius)
    assert price == pytest.approx(expected, abs=1e-6)


def test_pmmf_shows_the_pages_of_a_version_with_a_solver():
    score, category, shares = solvers.candidates(np.random.default_rng(0), 40, 22, 25)
    order = rerankers.pmmf_pages(1.0, score.ravel(), category.ravel(), shares, np.arange(0, 881, 22), 3)
    assert (order.reshape(40, 22) % 22 == solvers.pmmf_with_solver(score, category, shares, 3)).all()
    assert (order != np.arange(880)).any()


@quick
@given(seeds, st.integers(1, 30), st.integers(1, 7), st.floats(0, 3))
def test_cpfair_picks_the_pages_of_a_linear_programme(seed, videos, page, strength):
    (score,), (category,), shares = solvers.candidates(np.random.default_rng(seed), 1, videos, 4)
    bounds = np.array([0, videos])
    order = rerankers.greedy_pages(rerankers.CPFAIR, strength, score, category, shares[category], bounds, page)
    pages = [set(order[first : first + page]) for first in range(0, videos, page)]
    assert pages == solvers.cpfair_with_solver(score, category, shares, strength, page)


def _variety(method, categories, shares):
    """The published objective of a page that ends with the video being judged."""
    same = categories[:, None] == categories
    if method == rerankers.MMR:
        return -float(same[-1, :-1].any())
    if method == rerankers.DPP:
        return np.linalg.slogdet(0.9 * same + 0.1 * np.eye(len(same)))[1]
    return -rel_entr(shares, 0.99 * np.bincount(categories, minlength=4) / len(same) + 0.01 * shares).sum()


@quick
@given(seeds, st.sampled_from([rerankers.MMR, rerankers.DPP, rerankers.CALIBRATED]), st.floats(0, 0.9))
def test_greedy_rerankers_maximise_their_published_objectives(seed, method, strength):
    score_nk, category_nk, shares = solvers.candidates(np.random.default_rng(seed), 2, 13, 4)
    score, category, expected = score_nk.ravel(), category_nk.ravel(), []
    for first in (0, 13):
        left = list(range(first, first + 13))
        for slot in range(13):
            page = expected[first + slot - slot % 5 :]
            gains = [
                (1 - strength) * score[r] + strength * _variety(method, category[[*page, r]], shares) for r in left
            ]
            expected.append(left.pop(int(np.argmax(gains))))
    order = rerankers.greedy_pages(method, strength, score, category + 1, shares[category], np.array([0, 13, 26]), 5)
    assert order.tolist() == expected


@quick
@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(1, 3))
def test_a_capped_run_goes_on_only_when_nothing_else_is_left(categories, longest):
    category = np.array(categories)
    order = rerankers.cap_runs(longest, category, np.array([0, len(category)]))
    shown = category[order]
    for code in range(4):
        assert order[shown == code].tolist() == np.flatnonzero(category == code).tolist()
    for end in range(longest, len(shown)):
        if shown[end] and (shown[end - longest : end] == shown[end]).all():
            assert (shown[end:] == shown[end]).all()
