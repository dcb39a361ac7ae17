"""Runs wherever vLLM is installed: `make check-vllm`."""

from importlib.util import find_spec

import pytest

import addictsim

pytestmark = pytest.mark.skipif(find_spec("vllm") is None, reason="vLLM is not installed")
SETTINGS = {"recipe": "cpu", "views_per_step": 16, "validation_views": 10, "quiet": True}
SETTINGS |= {"fitted_start": False, "trust": 1.0}  # or a log without titles would never reach the model


def test_both_stages_train_on_vllm_actors_that_follow_every_update(own_run):
    import torch

    # With a checkpoint after every step an actor is never a step behind, so any gap is a stale adapter or cache.
    gpu = torch.cuda.device_count() >= 2
    # vLLM's GPU kernels for adapters refuse float32, and in bfloat16 two implementations round differently.
    precision, tolerance = ("bfloat16", 0.1) if torch.cuda.is_available() else ("float32", 1e-3)
    settings = SETTINGS | {"steps": 6, "checkpoint_steps": 1, "learning_rate": 3e-3, "precision": precision}
    addictsim.train(own_run, rollout_backend="vllm", gpu=gpu, **settings)
    steps = own_run.trainings["llm-m2a"].steps
    print("largest log-probability gap after each update:", [f"{step.rollout_gap:.1e}" for step in steps])
    assert [step.phase for step in steps] == ["pooled"] * 3 + ["personal"] * 3
    assert max(step.rollout_gap for step in steps) < tolerance

    basis = own_run.basis()
    context = basis.logged(own_run.views).context[:30]
    untrained = own_run.simulator("llm-base", basis).replay(context).watch_nk
    ours, theirs = (
        own_run.simulator("llm-m2a", basis, backend).replay(context) for backend in ("transformers", "vllm")
    )
    assert abs(ours.watch_nk - untrained).max() > 0.01
    assert theirs.watch_nk == pytest.approx(ours.watch_nk, abs=tolerance / 10)
    assert theirs.leave_nk == pytest.approx(ours.leave_nk, abs=tolerance / 10)
