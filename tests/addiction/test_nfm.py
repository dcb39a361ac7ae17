import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from addictsim.addiction import Catalog
from addictsim.addiction.utility import nfm


def pairs(rows, users, videos, rng):
    user, video = (np.append(np.arange(n), rng.integers(0, n, rows - n)).astype(np.int32) for n in (users, videos))
    ids = {"user_id": pl.col.user.cast(pl.String), "video_id": pl.col.video.cast(pl.String)}
    views = pl.DataFrame({"user": user, "video": video}).with_columns(duration_seconds=10.0, **ids)
    catalog = Catalog.of(views)
    return catalog, catalog.logged(views)


def test_it_learns_a_planted_taste_that_no_additive_model_could():
    rng = np.random.default_rng(0)
    catalog, showing = pairs(60_000, 100, 100, rng)
    chance = expit(2 * rng.choice([-1, 1], 100)[showing.user] * rng.choice([-1, 1], 100)[showing.video])
    click = rng.random(len(chance)) < chance
    model, scores = nfm.fit_click_model(catalog, showing, click, seed=0)
    assert roc_auc_score(click, scores) > roc_auc_score(click, chance) - 0.02
    assert np.abs(model.score(showing) - chance).mean() < 0.06


def test_a_score_does_not_depend_on_its_own_label():
    rng = np.random.default_rng(1)
    catalog, showing = pairs(2000, 50, 400, rng)
    click = rng.random(2000) < 0.4
    before = nfm.fit_click_model(catalog, showing, click, seed=0)[1]
    click[7] ^= True
    after = nfm.fit_click_model(catalog, showing, click, seed=0)[1]
    assert after[7] == before[7] and (after != before).any()


def test_the_compiled_step_has_autograds_gradient():
    rng = np.random.default_rng(2)
    shapes = (4, nfm.FACTORS + 1), (nfm.HIDDEN, nfm.FACTORS + 2)
    table, layer = (rng.normal(0, 0.5, shape) for shape in shapes)
    t, w = (torch.tensor(values, requires_grad=True) for values in (table, layer))
    pooled = (t[:, :-1].sum(0) ** 2 - (t[:, :-1] ** 2).sum(0)) / 2
    logit = t[:, -1].sum() + pooled.sum() + (w[:, :-2] @ pooled + w[:, -2]).relu() @ w[:, -1]
    (torch.nn.functional.softplus(-logit) + nfm.FACTOR_PENALTY * (t[:, :-1] ** 2).sum() / 2).backward()
    # With huge sums of squares, Adagrad is plain gradient descent with a tiny step.
    nfm.run_pass(np.arange(4)[None], table, layer, (np.ones(1), *(np.full(shape, 1e12) for shape in shapes)))
    for start, moved in ((t, table), (w, layer)):
        assert (start.detach().numpy() - moved) * 1e6 / nfm.LEARNING_RATE == pytest.approx(start.grad.numpy(), abs=1e-6)


def test_auc_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(3)
    score = rng.integers(0, 10, 3000) / 10
    click = rng.random(3000) < score
    area = nfm.auc(click, score, rng.integers(0, 40, 3000))
    assert area.mean == pytest.approx(roc_auc_score(click, score), abs=1e-12)
    assert area.low < area.mean < area.high < area.mean + 0.03
