import copy

import pytest
import torch

from addictsim.pipeline.options import PAPER
from addictsim.simulators.llm.backends import load_tokenizer
from addictsim.training.batches import roll_out
from addictsim.training.config import Resources, TrainConfig
from addictsim.training.loop import Trainer

trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")


def test_the_printed_loss_and_its_gradient_are_trls(make_setup, tmp_path):
    printed = {name: value for name, value in PAPER.items() if name in TrainConfig.model_fields}
    setup, (batch, *_) = make_setup(**printed, rollout_views=1, rollouts_per_step=3)
    ours, size = Trainer(setup, Resources()), setup.config.group_size
    groups = roll_out(ours.simulator, setup, batch, [0, 1, 2])
    # Move away from both the reference and the sampler, so that the KL term and the clipping have work to do.
    torch.manual_seed(0)
    for name, weights in ours.weights.items():
        if "lora_B" in name:
            weights.data.normal_(0, 0.05)
    microbatches = ours.objective.microbatches(batch, groups, slice(None), 4096)
    loss = sum(ours.objective.terms(microbatch, batch).loss.sum() for microbatch in microbatches) / batch.views
    assert ours.backward(batch, groups)[3] > 0.4

    # TRL takes a softmax over the whole output layer, so its copy of the model has only the answers there.
    model, bins = copy.deepcopy(ours.network.model), len(setup.basis.bins)
    head = torch.nn.Linear(64, bins, bias=False).requires_grad_(False)
    head.weight.copy_(ours.network.head.rows[:bins])
    model.set_output_embeddings(head)
    model.zero_grad()
    arguments = trl.GRPOConfig(
        str(tmp_path), num_generations=size, beta=0.9, epsilon=0.3, loss_type="grpo", use_bias_correction_kl=False,
        use_cpu=True, bf16=False, activation_checkpointing=False, report_to="none",
    )  # fmt: skip
    prompts = datasets.Dataset.from_dict({"prompt": ["unused"]})
    theirs = trl.GRPOTrainer(model, lambda **_: [], arguments, prompts, processing_class=load_tokenizer(setup.config))
    theirs.current_gradient_accumulation_steps = 1
    model.train()
    expected = 0
    for group in groups:
        a, b, w = setup.basis.coefficients[-1]
        c = torch.tensor(group.consumption_gj[:, 0])
        reward = setup.config.phi * (a * c - b * c**2 / 2 + w * c * 0)
        prompt, answer = torch.tensor([p.tokens for p in group.prompts.sequences]), torch.tensor(group.bin)[:, None]
        with torch.no_grad(), model.disable_adapter():
            reference = model(input_ids=prompt).logits[:, -1].log_softmax(-1).gather(1, answer)
        inputs = {
            "prompt_ids": prompt,
            "prompt_mask": torch.ones_like(prompt),
            "completion_ids": answer,
            "completion_mask": torch.ones_like(answer),
            "advantages": ((reward - reward.mean()) / (reward.std() + 1e-4)).float(),
            "old_per_token_logps": torch.tensor(group.log_p)[:, None],
            "ref_per_token_logps": reference,
        }
        expected = expected + theirs._compute_loss(model, inputs) / len(groups)
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)
    gradients = {name: weights.grad for name, weights in model.named_parameters() if weights.grad is not None}
    assert len(gradients) == len(ours.weights) - 1
    for name, gradient in gradients.items():
        torch.testing.assert_close(ours.weights[f"model.{name}"].grad, gradient, atol=1e-5, rtol=1e-4)
