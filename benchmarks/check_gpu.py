"""Check the training step on a GPU: `make check-gpu`. It needs only torch, transformers and peft, and no weights.

It compares a small model's loss and gradient with the CPU's. Then it trains a randomly initialised Qwen2.5-7B through
both stages, on made-up sessions, and prints its speed, MFU and peak memory. It fails if either goes wrong.
"""

import argparse
import copy
import statistics
import sys
import time
from typing import NamedTuple

import torch
import transformers
from torch import Tensor

from addictsim.simulators.llm.network import Network, TokenSequence, best_dtype, with_lora
from addictsim.training import objectives

QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "num_attention_heads": 28}
SMALL = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
VOCABULARY = 152_064
DENSE_BF16_TFLOPS = {"H100 PCIe": 756, "H100": 989, "H200": 989, "A100": 312, "A800": 312}
SESSION_TOKENS, VIEW_TOKENS, BINS, GROUP = 256, 8, 26, 8
KINDS = 4
"""Of videos, and of users."""
BETA, EPSILON = 0.01, 0.3
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.05}
"""Of a loss and a gradient, relative to those of the CPU in float32."""


class Sessions(NamedTuple):
    """Made-up sessions. A view's tokens end with its user's kind and its video's, which together set its watch time."""

    sequences: list[TokenSequence]
    pooled: Tensor
    """The bin that each view would have for an ordinary user."""
    logged: Tensor

    @classmethod
    def draw(cls, tokens: int, generator: torch.Generator) -> "Sessions":
        rows, views = max(tokens // SESSION_TOKENS, 1), SESSION_TOKENS // VIEW_TOKENS
        user = torch.randint(KINDS, (rows, 1), generator=generator).expand(rows, views)
        video = torch.randint(KINDS, (rows, views), generator=generator)
        words = torch.randint(1000, 1016, (rows, views, VIEW_TOKENS), generator=generator)
        words[..., -2], words[..., -1] = 100 + user, 200 + KINDS * user + video
        ends = list(range(VIEW_TOKENS - 1, SESSION_TOKENS, VIEW_TOKENS))
        pooled = 7 + 4 * video
        sequences = [TokenSequence(own, ends) for own in words.flatten(1).tolist()]
        return cls(sequences, pooled.flatten(), (pooled + 4 * user - 6).flatten())


def build(sizes: dict[str, int], device: torch.device, dtype: torch.dtype, vocabulary: int = VOCABULARY) -> Network:
    """A Qwen2 with random weights, adapted as the gpu recipe does."""
    config = transformers.Qwen2Config(vocab_size=vocabulary, num_key_value_heads=4, **sizes)
    with device:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).requires_grad_(False)
    return Network(with_lora(model, rank=16, layers=None, seed=0), range(BINS)).train()


def loss_of(log_p_nk: Tensor, answers_ng: Tensor, target: Tensor) -> Tensor:
    """Eq. 12, for answers that are rewarded by their nearness to a bin, with a uniform reference."""
    taken_ng, reward_ng = log_p_nk.gather(1, answers_ng), -(answers_ng - target[:, None]).abs().float() / 4
    surrogate = objectives.clipped_loss(
        taken_ng, taken_ng.detach(), objectives.group_advantage(reward_ng, False), EPSILON
    )
    return (surrogate + BETA * objectives.exact_kl(log_p_nk, torch.zeros_like(log_p_nk).log_softmax(-1))).mean()


def compare_with_cpu(device: torch.device) -> bool:
    """Whether a small model's loss and gradient on the device are the CPU's, in both precisions."""
    generator, agrees = torch.Generator().manual_seed(0), True
    sessions, original = Sessions.draw(1024, generator), build(SMALL, torch.device("cpu"), torch.float32, 2048)
    answers_ng = torch.randint(BINS, (len(sessions.logged), GROUP), generator=generator)
    for weights in original.trainable().values():  # a new adapter is zero, and half of it would have no gradient
        weights.data.normal_(0, 0.02, generator=generator)

    def measured(network: Network) -> tuple[Tensor, Tensor]:
        log_p_nk = network(sessions.sequences)[:, :BINS].log_softmax(-1)
        logged = sessions.logged.to(network.device)
        # The surrogate's value is zero at the policy that was sampled, so the supervised loss is added to it.
        loss = loss_of(log_p_nk, answers_ng.to(network.device), logged) - log_p_nk.gather(1, logged[:, None]).mean()
        loss.backward()
        gradients = [own.grad.flatten() for own in network.trainable().values() if own.grad is not None]
        return loss.detach().cpu(), torch.cat(gradients).cpu()

    expected = measured(copy.deepcopy(original))
    for dtype, tolerance in TOLERANCES.items():
        network = build(SMALL, device, dtype, 2048)
        network.load_state_dict(original.state_dict())
        network.head.rows.copy_(original.head.rows)
        found = measured(network)
        loss_gap, gradient_gap = (float((a - b).norm() / b.norm()) for a, b in zip(found, expected, strict=True))
        print(f"{dtype}: loss {found[0]:.6f}, the CPU's {expected[0]:.6f}; gradients differ by {gradient_gap:.1e}")
        agrees &= max(loss_gap, gradient_gap) < tolerance
    return agrees


def train(network: Network, steps: int, tokens: int, passes: int, rate: float) -> tuple[bool, float]:
    """Stage 1 rewards an ordinary user's watch time, and stage 2 each user's own.

    Returns whether each brought the held-out answers nearer to the log, and the seconds of a step.
    """
    generator, device, seconds = torch.Generator().manual_seed(1), network.device, []
    optimiser = torch.optim.AdamW(network.trainable().values(), rate, (0.9, 0.95), weight_decay=0.0, fused=True)
    held_out = Sessions.draw(2048, generator)

    @torch.no_grad()
    def error() -> float:
        chances_nk = network(held_out.sequences)[:, :BINS].softmax(-1).cpu()
        return float((chances_nk * (torch.arange(BINS) - held_out.logged[:, None]).abs()).sum(1).mean())

    errors = [error()]
    for stage in ("pooled", "logged"):
        for _ in range(steps):
            started = time.perf_counter()
            for _ in range(passes):
                sessions = Sessions.draw(tokens, generator)
                log_p_nk = network(sessions.sequences)[:, :BINS].log_softmax(-1)
                answers_ng = torch.multinomial(log_p_nk.detach().exp(), GROUP, replacement=True)
                loss_of(log_p_nk, answers_ng, getattr(sessions, stage).to(device)).backward()
            torch.nn.utils.clip_grad_norm_(network.trainable().values(), 1.0, error_if_nonfinite=True)
            optimiser.step()
            optimiser.zero_grad()
            if device.type == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
        errors.append(error())
    print("Held-out error in bins: {:.2f} untrained, {:.2f} after stage 1, {:.2f} after stage 2".format(*errors))
    return errors[0] > errors[1] > errors[2], statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=2048, help="in one forward pass, as --batch-tokens")
    parser.add_argument("--passes", type=int, default=4, help="in one optimiser step")
    parser.add_argument("--steps", type=int, default=40, help="in each stage")
    parser.add_argument("--checkpoint-activations", action="store_true")
    parser.add_argument("--compile", action="store_true", help="try compiled feed-forward maps and norms")
    parser.add_argument("--peak-tflops", type=float, help="of the GPU, in dense bfloat16")
    parser.add_argument("--cpu", action="store_true", help="try this script on a small model, without a GPU")
    given = parser.parse_args()
    if not (given.cpu or torch.cuda.is_available()):
        sys.exit(f"torch {torch.__version__} can use no GPU here: check the driver and torch's CUDA build.")
    device = torch.device("cpu" if given.cpu else "cuda")
    name = "The CPU" if given.cpu else torch.cuda.get_device_name()
    print(f"{name}, torch {torch.__version__}, transformers {transformers.__version__}")
    torch.manual_seed(0)
    agrees = compare_with_cpu(device)

    sizes = SMALL if given.cpu else QWEN_7B
    network = build(sizes, device, best_dtype(device), 2048 if given.cpu else VOCABULARY)
    for key, module in network.named_modules() if given.compile else ():
        if key.endswith(".mlp") or type(module).__name__.endswith("RMSNorm"):
            module.compile(dynamic=True)
    if given.checkpoint_activations:
        network.checkpoint_activations()
    learns, seconds = train(network, given.steps, given.tokens, given.passes, 3e-3 if given.cpu else 2e-4)
    frozen = sum(own.numel() for key, own in network.named_parameters() if ".layers." in key and not own.requires_grad)
    # Frozen weights need no gradient of their own, so a token costs 4 FLOPs a weight, not 6.
    # Neither the adapter nor any recomputation is counted.
    attention = 6 * sizes["num_hidden_layers"] * sizes["hidden_size"] * SESSION_TOKENS
    tokens_per_second = given.passes * max(given.tokens // SESSION_TOKENS, 1) * SESSION_TOKENS / seconds
    tflops = tokens_per_second * (4 * frozen + attention) / 1e12
    print(f"{frozen / 1e6:,.0f}M weights in the blocks: {tokens_per_second:,.0f} tokens a second, {tflops:.0f} TFLOP/s")
    if not given.cpu:
        peak = given.peak_tflops or next((value for key, value in DENSE_BF16_TFLOPS.items() if key in name), None)
        mfu = f"MFU {tflops / peak:.1%}" if peak else "MFU is not known (give --peak-tflops)"
        print(f"{mfu}, peak memory {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")
    if not (agrees and learns):
        sys.exit("FAILED: " + ("a stage did not learn." if agrees else "the loss or the gradient is not the CPU's."))


if __name__ == "__main__":
    main()
