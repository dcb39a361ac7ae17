import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file

import addictsim
from addictsim.logs.sessions import Split
from addictsim.training.batches import roll_out
from addictsim.training.config import Resources, TrainConfig, TrainingLog
from addictsim.training.loop import Trainer, run_training

ADAPTER = "adapter/adapter_model.safetensors"


def gradient(setup, batch, **resources):
    trainer = Trainer(setup, Resources(**resources))
    trainer.backward(batch, roll_out(trainer.simulator, setup, batch, trainer.own_sessions(batch)))
    return torch.cat([weights.grad.flatten() for weights in trainer.weights.values()])


@pytest.mark.parametrize(("strategy", "steps"), [("sft", 30), ("ppo", 30), ("grpo", 45), ("m2a", 45)])
def test_every_strategy_learns_from_its_own_signal(make_setup, tmp_path, strategy, steps):
    """With no prior and no KL term, only the labels or the rewards can improve a random model."""
    sizes = {"steps": steps, "views_per_step": 150, "validation_views": 500, "checkpoint_steps": steps}
    setup, batches = make_setup(strategy=strategy, prior=False, beta=0, leaving=False, learning_rate=0.01, **sizes)
    trainer = Trainer(setup, Resources())
    before = trainer.objective.crps(setup.validation, 1024)
    run_training(trainer, batches, tmp_path)
    assert trainer.objective.crps(setup.validation, 1024) < 0.97 * before
    assert any((tmp_path / "tensorboard").iterdir())


def test_the_stages_and_ablations_differ_as_named(make_setup):
    def phases(**settings):
        return "".join(phase[:2] for phase in TrainConfig(steps=5, warm_start_steps=1, **settings).phases)

    assert (phases(), phases(strategy="grpo"), phases(strategy="base")) == ("sfpopopepe", "sfpopopopo", "")
    assert (phases(ablation="no-stage-1"), phases(ablation="no-stage-2")) == ("sfpepe", "sfpopo")
    setup, batches = make_setup()
    full = gradient(setup, batches[-1])
    for change in ({"strategy": "grpo"}, {"ablation": "sparse-reward"}):
        setup, batches = make_setup(**change)
        assert not torch.allclose(gradient(setup, batches[-1]), full, atol=1e-6)


def test_batching_and_activation_checkpoints_do_not_change_the_gradient(make_setup):
    setup, batches = make_setup()
    frugal = gradient(setup, batches[0], batch_tokens=16, checkpoint_activations=True)
    torch.testing.assert_close(frugal, gradient(setup, batches[0]), atol=1e-6, rtol=1e-4)


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(make_setup, tmp_path):
    setup, batches = make_setup(steps=6, strategy="ppo")
    (whole := tmp_path / "whole").mkdir()
    run_training(Trainer(setup, Resources()), batches, whole)

    def crash(done, _total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(Trainer(setup, Resources()), batches, tmp_path, progress=crash)
    done = []
    run_training(Trainer(setup, Resources()), batches, tmp_path, progress=lambda step, _: done.append(step))
    assert done == [3, 4, 5, 6]
    assert (tmp_path / ADAPTER).read_bytes() == (whole / ADAPTER).read_bytes()
    resumed, unbroken = (load_file(folder / "checkpoint.safetensors") for folder in (tmp_path, whole))
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
    log = TrainingLog.model_validate_json((tmp_path / "training.json").read_bytes())
    assert log.chosen_step == min((s for s in log.steps if s.validation_crps), key=lambda s: s.validation_crps).step


def test_watch_times_in_test_sessions_leave_every_weight_identical(sample_log, fast_run, brief, tmp_path):
    test = fast_run.views.filter(pl.col.split == Split.TEST).group_by("user_id").agg(start=pl.col.timestamp.min())
    start = pl.col.user_id.cast(pl.String).replace_strict(*test.get_columns(), default=None)
    log = sample_log.drop("click")
    held_out = log.select(pl.col.timestamp.dt.epoch() >= start.dt.epoch()).to_series().fill_null(False)
    noise = np.random.default_rng(0).exponential(40, len(log))
    changed = log.with_columns(watch_seconds=np.where(held_out, noise, log["watch_seconds"]))
    assert 0.15 < held_out.mean() < 0.4
    files = []
    for name, source in (("logged", log), ("changed", changed)):
        run = addictsim.audit(source, tmp_path / name, quiet=True)
        addictsim.train(run, engine="local", quiet=True, fast_members=2, fast_epochs=2, **brief)
        files.append({file: digest for stage in run.folder.stages().values() for file, digest in stage.files.items()})
    assert files[0]["views.parquet"] != files[1]["views.parquet"]
    for file in ("basis/tables.safetensors", "simulators/fast.safetensors", f"simulators/llm-m2a/{ADAPTER}"):
        assert files[0][file] == files[1][file]


def test_a_reward_of_ones_own_steers_the_policy(own_run, brief):
    def shorter(answers):
        return -answers.consumption_ngj.sum(-1)

    settings = brief | {"steps": 12, "beta": 0, "learning_rate": 0.01, "engine": "local", "quiet": True}
    addictsim.train(own_run, reward=shorter, **settings)
    scores = addictsim.evaluate(own_run, test_views=200, free_views=20, quiet=True).evaluation.simulators
    assert scores["llm-m2a"].mean_ratio < scores["llm-base"].mean_ratio - 0.2
    with pytest.raises(addictsim.InputError, match="finite number for each attempt"):
        addictsim.train(own_run, reward=lambda answers: 1.0, overwrite=True, **settings)
