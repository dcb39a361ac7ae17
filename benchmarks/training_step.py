"""Time the GRPO step, and its peak memory, on a randomly initialised Qwen2.5-7B. Needs torch, transformers and peft.

python -m benchmarks.training_step [--tokens N] [--passes N] [--checkpoint-activations] [--peak-tflops X]

Without a GPU it runs a tiny config of the same architecture, which shows only that the step works.
"""

import argparse
import resource
import statistics
import time

import torch
import transformers

from addictsim.simulators.llm.network import Network, TokenSequence, best_dtype, with_lora
from addictsim.training import objectives

QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "num_attention_heads": 28}
TINY = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4, "num_attention_heads": 8}
DENSE_BF16_TFLOPS = {"H100 PCIe": 756, "H100": 989, "H200": 989, "A100": 312, "A800": 312}
PASSAGE_TOKENS, VIEW_TOKENS, BINS, GROUP = 256, 8, 26, 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096, help="in one forward pass")
    parser.add_argument("--passes", type=int, default=2, help="in one optimiser step")
    parser.add_argument("--checkpoint-activations", action="store_true")
    parser.add_argument("--peak-tflops", type=float, help="of the GPU, in dense bfloat16")
    arguments = parser.parse_args()

    gpu = torch.cuda.is_available()
    device = torch.device("cuda" if gpu else "cpu")
    config = transformers.Qwen2Config(vocab_size=152_064, num_key_value_heads=4, **(QWEN_7B if gpu else TINY))
    with device:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=best_dtype(device)).requires_grad_(False)
    block_weights = sum(weights.numel() for weights in model.model.layers.parameters())
    network = Network(with_lora(model, rank=16, layers=None, seed=0), range(BINS)).train()
    if arguments.checkpoint_activations:
        network.checkpoint_activations()
    optimiser = torch.optim.AdamW(network.trainable().values(), 1e-4, fused=True)
    ends = list(range(VIEW_TOKENS - 1, PASSAGE_TOKENS, VIEW_TOKENS))
    rows = torch.randint(config.vocab_size, (arguments.tokens // PASSAGE_TOKENS, PASSAGE_TOKENS))
    sequences = [TokenSequence(tokens, ends) for tokens in rows.tolist()]

    def step() -> float:
        started = time.perf_counter()
        for _ in range(arguments.passes):
            log_p = network(sequences)[:, :BINS].log_softmax(-1)
            taken = log_p.gather(1, torch.multinomial(log_p.detach().exp(), GROUP, replacement=True))
            advantage = objectives.group_advantage(torch.randn_like(taken), scale=False)
            kl = objectives.exact_kl(log_p, torch.zeros_like(log_p).log_softmax(-1))
            (objectives.clipped_loss(taken, taken.detach(), advantage, 0.3) + kl).mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        if gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - started

    seconds = statistics.median([step() for _ in range(8)][3:])
    tokens_per_second = arguments.passes * rows.numel() / seconds
    # Frozen weights need no gradient of their own, so a token costs 4 FLOPs a weight, not 6.
    # Recomputation is not counted.
    attention = 6 * config.num_hidden_layers * config.hidden_size * PASSAGE_TOKENS
    tflops = tokens_per_second * (4 * block_weights + attention) / 1e12
    peak_bytes = torch.cuda.max_memory_allocated() if gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    name = torch.cuda.get_device_name() if gpu else "no GPU: a tiny config on the CPU, which says nothing about a GPU"
    peak = arguments.peak_tflops or next((value for key, value in DENSE_BF16_TFLOPS.items() if key in name), None)
    print(f"{name}\n{block_weights / 1e6:,.0f}M weights in the blocks, {seconds:.3f} s a step")
    print(f"{tokens_per_second:,.0f} tokens/s, {tflops:.2f} TFLOP/s, peak memory {peak_bytes / 2**30:.1f} GiB")
    print(f"MFU {tflops / peak:.1%}" if peak else "MFU is not known: give --peak-tflops")


if __name__ == "__main__":
    main()
