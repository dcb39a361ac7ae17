from dataclasses import replace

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

ADAPTER, READOUT = "adapter/adapter_model.safetensors", "adapter/readout.safetensors"


def gradient(setup, batch, **resources):
    return gradient_of(Trainer(setup, Resources(**resources)), batch)


def gradient_of(trainer, batch):
    trainer.backward(batch, roll_out(trainer.simulator, trainer.setup, batch, trainer.own_sessions(batch)))
    return torch.cat([weights.grad.flatten() for name, weights in trainer.weights.items() if name != "gain_r"])


@pytest.mark.parametrize(("strategy", "steps"), [("sft", 30), ("ppo", 36), ("grpo", 45), ("m2a", 45)])
def test_every_strategy_learns_from_its_own_signal(make_setup, tmp_path, strategy, steps):
    """With no prior and no KL term, only the labels or the rewards can improve a random model."""
    sizes = {"steps": steps, "views_per_step": 150, "validation_views": 500, "checkpoint_steps": steps}
    setup, batches = make_setup(strategy=strategy, prior=False, beta=0, leaving=False, learning_rate=0.01, **sizes)
    trainer = Trainer(setup, Resources())
    before = trainer.crps()
    run_training(trainer, batches, tmp_path)
    assert trainer.crps() < 0.97 * before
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


def test_rollouts_are_about_half_of_a_default_step(make_setup):
    sizes = {name: getattr(TrainConfig(), name) for name in ("views_per_step", "rollouts_per_step", "rollout_views")}
    _, batches = make_setup(**sizes)
    assert 0.4 < np.mean([1 - len(batch.examples) / batch.views for batch in batches]) < 0.6


def test_only_stage_2_is_told_each_users_response(make_setup):
    setup, batches = make_setup()
    batch = batches[-1]
    assert batch.phase == "personal" and not batches[0].examples.targets.given.own_nr.any()
    setup = replace(setup, response_ur=np.ones((60, 2)))
    for response, moves in ((0.0, False), (0.3, True)):
        targets = batch.examples.targets
        examples = replace(batch.examples, targets=replace(targets, given=targets.given.pooled()))
        own, trainer = (
            replace(batch, examples=examples, response_sr=np.full((1, 2), response)),
            Trainer(setup, Resources()),
        )
        assert trainer.backward(own, roll_out(trainer.simulator, setup, own, [0]))[3] < 1e-4
        assert trainer.weights["gain_r"].grad.any() == moves


def test_kept_lower_blocks_are_skipped_and_do_not_change_the_gradient(make_setup):
    setup, batches = make_setup(lora_layers=1)
    trainer, calls = Trainer(setup, Resources()), []
    lowest = next(own for name, own in trainer.network.named_modules() if name.endswith("layers.0.mlp"))
    lowest.register_forward_hook(lambda *_: calls.append(1))
    kept = gradient_of(trainer, batches[0])
    assert not calls and kept.abs().max() > 1e-3
    trainer.frozen.kept.clear()
    torch.testing.assert_close(kept, gradient_of(trainer, batches[0]), atol=1e-6, rtol=1e-4)
    assert calls


def test_a_budget_of_tokens_bounds_what_is_read(make_setup):
    setup, batches = make_setup(read_tokens=200)
    read = {tuple(sequence.tokens) for sequence in setup.texts}
    assert 150 < sum(map(len, read)) <= 200
    assert all(tuple(own.tokens) in read for batch in batches for own in batch.examples.prompts.sequences)


@pytest.mark.parametrize("prompt", ["words", "transcript"])
def test_batching_and_activation_checkpoints_do_not_change_the_gradient(make_setup, prompt):
    setup, batches = make_setup(prompt=prompt)
    frugal = gradient(setup, batches[0], batch_tokens=16, checkpoint_activations=True)
    torch.testing.assert_close(frugal, gradient(setup, batches[0]), atol=1e-6, rtol=1e-4)


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(make_setup, tmp_path):
    setup, batches = make_setup(steps=6, strategy="ppo", lora_layers=1)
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
    assert all((tmp_path / file).read_bytes() == (whole / file).read_bytes() for file in (ADAPTER, READOUT))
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
        addictsim.train(run, engine="local", quiet=True, fast_members=2, fast_epochs=2, **brief | {"trust": None})
        files.append({file: digest for stage in run.folder.stages().values() for file, digest in stage.files.items()})
    assert files[0]["views.parquet"] != files[1]["views.parquet"]
    own = [f"simulators/llm-m2a/{file}" for file in (ADAPTER, READOUT)]
    for file in ("basis/tables.safetensors", "simulators/fast.safetensors", *own):
        assert files[0][file] == files[1][file]


def test_a_reward_of_ones_own_steers_the_policy(own_run, brief):
    def shorter(answers):
        return -answers.consumption_ngj.sum(-1)

    settings = brief | {"steps": 12, "trust": None, "learning_rate": 0.06, "engine": "local", "quiet": True}
    addictsim.train(own_run, reward=shorter, **settings)
    scores = addictsim.evaluate(own_run, test_views=200, free_views=20, quiet=True).evaluation.simulators
    assert scores["llm-m2a"].mean_ratio < scores["llm-base"].mean_ratio - 0.2
    with pytest.raises(addictsim.InputError, match="finite number for each attempt"):
        addictsim.train(own_run, reward=lambda answers: 1.0, overwrite=True, **settings)
