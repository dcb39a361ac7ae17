"""Real Ray, embedded once for the module."""

import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import ray
import statsmodels.api as sm
import torch
from safetensors.torch import load_file

import addictsim
from addictsim.basics import no_progress
from addictsim.distributed.cluster import connected
from addictsim.distributed.trainers import train_on_ray
from addictsim.training.config import Resources, TrainingLog
from addictsim.training.loop import Trainer, run_training


@pytest.fixture(scope="module", autouse=True)
def embedded():
    with connected(None):
        yield


def state(folder):
    return load_file(folder / "checkpoint.safetensors")


def trained(folder, setup, batches, reward=None, progress=no_progress, **resources):
    folder.mkdir()
    train_on_ray(setup, batches, Resources(**resources), reward, folder, progress)
    return state(folder)


def by_statsmodels(log):
    """Sessions, stock and Eq. 8, written out afresh. Gives each user's design too."""
    log = log.sort_values(["user_id", "timestamp"], kind="stable")
    log["session"] = (
        log.groupby("user_id").timestamp.diff().fillna(pd.Timedelta(days=1)) > pd.Timedelta(hours=1)
    ).cumsum()
    log["c"] = np.log10(1 + log.watch_seconds)
    stock = log.groupby("session").c.transform(lambda c: np.convolve(c, 0.1 ** np.arange(len(c)))[: len(c)])
    log["t"] = stock.groupby(log.session).shift(fill_value=0)

    def fit(rows):
        design = np.column_stack([rows.c, -(rows.c**2) / 2, rows.c * rows.t])
        preference = rows.click_score + (rows.watch_seconds / rows.duration_seconds).clip(upper=1)
        if np.linalg.matrix_rank(design) < 3:
            return np.full(3, np.nan)
        return sm.WLS(preference, design, 1 / rows.groupby("session").c.transform("size")).fit().params.to_numpy()

    return fit(log), {str(user): fit(rows) for user, rows in log.groupby("user_id")}


def test_a_log_of_whole_sessions_is_audited_and_studied_as_it_is_locally(tmp_path, assert_alike):
    views = addictsim.generate(users=80, days=21, session_views=2).log
    log = views.select("user_id", "timestamp", end=pl.col.timestamp + pl.duration(minutes=5))
    settings = {"columns": {"video_id": "none"}, "partitions": 2, "sample_views": 1000, "min_views": 60, "quiet": True}
    on_ray, local = (addictsim.audit(log, tmp_path / engine, engine=engine, **settings) for engine in ("ray", "local"))
    assert_alike(on_ray.audit.model_dump(mode="json"), local.audit.model_dump(mode="json"))
    assert on_ray.audit.trend and on_ray.sessions.equals(local.sessions) and on_ray.has_table("light_views")
    asked = {"days": 3, "policies": ["daily-limit:10"], "samples": 1, "quiet": True}
    studies = [addictsim.whatif(local, engine=engine, name=engine, **asked).study for engine in ("ray", "local")]
    assert_alike(*(study.model_dump(mode="json") for study in studies))


@pytest.mark.parametrize("engine", ["local", "ray"])
def test_fits_match_statsmodels(tmp_path, engine):
    log = addictsim.generate(users=150, session_views=2, sessions_per_user=8, views_per_timestamp=2, shuffled=True).log
    log = log.filter(pl.len().over("user_id") >= 5).unique(["user_id", "video_id", "timestamp"], maintain_order=True)
    log = log.with_columns(click_score=np.random.default_rng(0).random(len(log)))
    # Somebody who never watches two videos in a row has no stock, and so no w.
    loner = log.head(6).with_columns(
        user_id=pl.lit(10**6), timestamp=log["timestamp"][0] + pl.duration(days=pl.int_range(6))
    )
    log = pl.concat([log, loner], how="vertical_relaxed").filter(pl.len().over("user_id") >= 5)
    run = addictsim.audit(log, tmp_path / "run", engine=engine, quiet=True)
    pooled, users = by_statsmodels(log.to_pandas())
    assert [run.audit.pooled.a, run.audit.pooled.b, run.audit.pooled.w] == pytest.approx(pooled, abs=1e-8)
    expected = np.array([users[user] for user in run.users["user_id"]])
    np.testing.assert_allclose(run.users.select("a", "b", "w").to_numpy(), expected, atol=1e-8, rtol=1e-8)
    assert run.audit.users_not_identified == run.users["w"].null_count() == np.isnan(expected[:, 2]).sum() > 0


def test_a_study_on_ray_data_equals_the_local_one(own_run):
    settings = {"policies": ["nfm", "mmr"], "sessions": 60, "samples": 2, "quiet": True}
    local = addictsim.whatif(own_run, **settings).study
    (own_run.path / "whatif.json").unlink()
    assert addictsim.whatif(own_run, engine="ray", **settings).study == local


@pytest.mark.parametrize("shard", [False, True])
def test_two_workers_give_the_gradient_of_one(make_setup, tmp_path, shard):
    setup, batches = make_setup(rollouts_per_step=3)
    run_training(Trainer(setup, Resources()), batches[:1], tmp_path)
    resources = {"shard": True, "rollout_backend": "transformers", "batch_tokens": 100} if shard else {}
    two = trained(tmp_path / "two", setup, batches[:1], workers=2, **resources)
    # After one step, Adam's first moment is a tenth of the gradient.
    gradients = {name: 10 * values for name, values in state(tmp_path).items() if name.endswith("exp_avg")}
    assert max(values.abs().max() for values in gradients.values()) > 0.01
    torch.testing.assert_close({name: 10 * two[name] for name in gradients}, gradients, atol=1e-6, rtol=1e-4)


def test_a_killed_worker_and_a_killed_actor_change_nothing(make_setup, tmp_path):
    setup, batches = make_setup(steps=8, views_per_step=0)

    def reward_that_kills(victims):
        def reward(answers):
            import psutil

            if victims and (tmp_path / "broken" / "checkpoint.safetensors").exists():
                for victim in victims:
                    if not (tmp_path / victim).exists():
                        (tmp_path / victim).touch()
                        siblings = psutil.Process().parent().children()
                        actor = next(p for p in siblings if "RolloutActor" in " ".join(p.cmdline()))
                        os.kill(actor.pid if victim == "actor" else os.getpid(), signal.SIGKILL)
                        break
            return -np.abs(answers.consumption_ngj - answers.logged_consumption_nj[:, None]).sum(-1)

        return reward

    whole = trained(tmp_path / "whole", setup, batches, reward_that_kills([]), rollout_backend="transformers")
    broken = trained(
        tmp_path / "broken", setup, batches, reward_that_kills(["actor", "worker"]), rollout_backend="transformers"
    )
    assert (tmp_path / "actor").exists() and (tmp_path / "worker").exists()
    torch.testing.assert_close(broken, whole, atol=0, rtol=0)
    # An actor a step behind disagrees with the trainer. Straight after a checkpoint it has the trainer's own weights.
    gaps = [
        step.rollout_gap
        for step in TrainingLog.model_validate_json((tmp_path / "whole" / "training.json").read_bytes()).steps
    ]
    assert max(gaps[::2]) < 1e-4 < min(gaps[1::2])


def test_other_users_cannot_reach_rays_files():
    session = Path(ray._private.worker._global_node.get_session_dir_path())
    assert any(folder.stat().st_mode & 0o077 == 0 for folder in session.parents)


def test_resources_that_cannot_be_met_are_refused(own_run, brief):
    with pytest.raises(addictsim.InputError, match="Training needs 500 CPU"):
        addictsim.train(own_run, workers=1000, quiet=True, **brief)
