"""Two ways to get the answers' logits for prompts: transformers with a KV cache, and vLLM."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
import transformers

from addictsim.basics import Array, InputError
from addictsim.simulators.llm.config import Backend, LlmConfig
from addictsim.simulators.llm.network import Network, TokenSequence, answer_rows, best_dtype, group_by_length
from addictsim.simulators.pretrained import load_pretrained

CACHE_SESSIONS = 64
"""Sessions that share one KV cache and one forward pass."""
MAX_PROMPT_TOKENS = 2400

type Continuation = Callable[[Array, list[list[int]]], Array]
"""From session indices and each one's whole prompt so far to the logits of its next answer."""


class LlmBackend(Protocol):
    """Runs a language model."""

    def score(self, sequences: Sequence[TokenSequence]) -> Array:
        """The answers' logits at every end of every sequence."""

    def follow(self) -> Continuation:
        """For prompts that grow, a view at a time."""

    def load_adapter(self, folder: Path) -> None:
        """Use the LoRA adapter in this folder from now on."""


class TransformersBackend:
    """An `LlmBackend` in this process, with a KV cache."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @torch.no_grad()
    def score(self, sequences: Sequence[TokenSequence]) -> Array:
        """See `LlmBackend`."""
        rows = answer_rows(sequences)
        logits = np.empty((rows[-1].stop, len(self.network.head.rows)), np.float32)
        for batch in group_by_length(sequences, 16_384 if self.network.device.type == "cuda" else 1024):
            outputs = self.network([sequences[index] for index in batch])
            logits[[row for index in batch for row in rows[index]]] = outputs[:, :-1].cpu().numpy()
        return logits

    def follow(self) -> Continuation:
        """See `LlmBackend`."""
        caches: dict[int, _Cache] = {}

        def next_logits(rows: Array, prompts: list[list[int]]) -> Array:
            nonlocal caches
            group = rows // CACHE_SESSIONS
            caches = {key: caches.get(key) or _Cache(self.network) for key in np.unique(group)}
            members = (np.flatnonzero(group == key) for key in caches)
            parts = zip(caches.values(), members, strict=True)
            return np.concatenate([cache.extend(rows[own], [prompts[i] for i in own]) for cache, own in parts])

        return next_logits

    def load_adapter(self, folder: Path) -> None:
        """See `LlmBackend`."""
        self.network.load_adapter(folder)


class _Cache:
    """The keys and values of some sessions' prompts, kept for as long as each new prompt continues the last."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._prompts: dict[int, list[int]] = {}
        self._past: Any = None
        self._mask = torch.empty(0)

    @torch.no_grad()
    def extend(self, rows: Array, prompts: list[list[int]]) -> Array:
        network, before = self._network, [self._prompts.get(row, []) for row in rows]
        if not all(
            0 < len(old) < len(new) and new[: len(old)] == old for old, new in zip(before, prompts, strict=True)
        ):
            before, self._past = [[] for _ in rows], None
            self._mask = torch.empty((len(rows), 0), dtype=torch.bool, device=network.device)
        elif len(rows) < len(self._prompts):
            kept = torch.from_numpy(np.searchsorted(list(self._prompts), rows)).to(network.device)
            self._past.reorder_cache(kept)
            self._mask = self._mask[kept]
        added = [new[len(old) :] for old, new in zip(before, prompts, strict=True)]
        tokens, lengths = network.pad(added), torch.tensor([len(new) for new in added], device=network.device)
        width = tokens.shape[1]
        self._mask = torch.cat([self._mask, torch.arange(width, device=network.device) < lengths[:, None]], dim=1)
        output = network.run(
            input_ids=tokens,
            attention_mask=self._mask,
            position_ids=self._mask.cumsum(1)[:, -width:] - 1,
            cache=self._past,
            use_cache=True,
        )
        self._past, self._prompts = output.cache, dict(zip(rows, prompts, strict=True))
        return output.logits[torch.arange(len(rows)), lengths - 1, :-1].cpu().numpy()


class VllmBackend:
    """An `LlmBackend` on vLLM."""

    def __init__(self, config: LlmConfig, answers: list[int]) -> None:
        import vllm

        device = default_device()
        if device.type == "cuda" and config.precision == "float32":
            raise InputError("On a GPU, vLLM runs no adapter in float32: leave out --precision, or use transformers.")
        on_cpu = {"enforce_eager": True, "kv_cache_memory_bytes": 1 << 30, "gpu_memory_utilization": 0.1}
        longest = transformers.AutoConfig.from_pretrained(config.model).max_position_embeddings
        self._answers, self._adapter, self._versions = answers, None, 0
        self._sampling = vllm.SamplingParams(
            max_tokens=1, logprobs=len(answers), allowed_token_ids=answers, detokenize=False
        )
        self._llm = vllm.LLM(
            config.model,
            dtype=_dtype(config, device),
            max_model_len=min(MAX_PROMPT_TOKENS, longest),
            hf_overrides={"head_dtype": "float32"},  # as the trainer computes the answers' logits
            enable_lora=True,
            max_lora_rank=64,
            enable_prefix_caching=True,
            logprobs_mode="processed_logprobs",
            max_logprobs=len(answers),
            **(on_cpu if device.type == "cpu" else {}),
        )

    def score(self, sequences: Sequence[TokenSequence]) -> Array:
        """See `LlmBackend`."""
        return self._logits([sequence.tokens[: end + 1] for sequence in sequences for end in sequence.ends])

    def follow(self) -> Continuation:
        """See `LlmBackend`."""
        return lambda _rows, prompts: self._logits(prompts)

    def load_adapter(self, folder: Path) -> None:
        """See `LlmBackend`."""
        from vllm.lora.request import LoRARequest

        # Under an id or a name that it has seen, vLLM would silently serve the old weights or their cached prefixes.
        self._versions += 1
        self._adapter = LoRARequest(f"version-{self._versions}", self._versions, str(folder))

    def _logits(self, prompts: list[list[int]]) -> Array:
        requests = [{"prompt_token_ids": tokens} for tokens in prompts]
        results = self._llm.generate(requests, self._sampling, lora_request=self._adapter, use_tqdm=False)
        tables = (result.outputs[0].logprobs[0] for result in results)
        return np.array([[table[token].logprob for token in self._answers] for table in tables], np.float32)


def open_backend(backend: Backend, config: LlmConfig, answers: list[int]) -> LlmBackend:
    """Load the model. `answers` are the tokens that it may answer with."""
    check_backend(backend)
    if backend == "vllm":
        return VllmBackend(config, answers)
    return TransformersBackend(Network(load_model(config, default_device()), answers))


def check_backend(backend: str) -> None:
    """Refuse a backend that is not installed."""
    if backend == "vllm" and find_spec("vllm") is None:
        raise InputError("vLLM is not installed: install AddictSim with its vllm extra, or use transformers.")


def default_device() -> torch.device:
    """This process's GPU, if it has one."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def gpu_device() -> torch.device:
    """This process's GPU. Ray counts GPUs that torch cannot use, as under a driver that is too old for its CUDA."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". Please")[0].rstrip(".")
        raise InputError(
            f"torch {torch.__version__} cannot use a GPU here ({cause}). Install a driver and a build of torch that "
            "go together, or give --recipe cpu."
        ) from None
    return default_device()


def load_tokenizer(config: LlmConfig) -> Any:
    """That of the configured model."""
    return load_pretrained(transformers.AutoTokenizer, config.model, "tokenizer.json")


def load_model(config: LlmConfig, device: torch.device, onto: torch.device | None = None) -> Any:
    """The frozen model in the precision that suits `device`, on that device unless it is to be sharded first."""
    model = load_pretrained(
        transformers.AutoModelForCausalLM, config.model, "config.json", dtype=_dtype(config, device)
    )
    model.name_or_path = config.model  # what a saved adapter names as its base
    return model.requires_grad_(False).to(onto or device)


def _dtype(config: LlmConfig, device: torch.device) -> torch.dtype:
    return best_dtype(device) if config.precision == "auto" else getattr(torch, config.precision)
