"""A causal language model with a LoRA adapter, cut down to the few tokens that can be an answer.

This module needs only torch, transformers and peft, so that it runs on a bare GPU machine.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from peft.utils import load_peft_weights
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers.pytorch_utils import Conv1D

PADDING_TOKENS = 48
"""A new batch is worth starting to save this much padding."""


class TokenSequence(NamedTuple):
    """Tokens in which each of `ends` is the last of a prompt, so that the model's output there is an answer."""

    tokens: list[int]
    ends: list[int]


class _AnswerHead(nn.Module):
    """The answers' rows of the output layer, in float32, and one more output for PPO's value."""

    rows: Tensor
    offsets: Tensor

    def __init__(self, full: Any, answers: Sequence[int]) -> None:
        super().__init__()
        bias = torch.zeros_like(full.weight[:, 0]) if full.bias is None else full.bias
        self.register_buffer("rows", full.weight.detach()[list(answers)].float(), persistent=False)
        self.register_buffer("offsets", bias.detach()[list(answers)].float(), persistent=False)
        self.value = nn.Parameter(torch.zeros_like(self.rows[:1]))

    @property
    def weight(self) -> Tensor:
        return self.rows

    def forward(self, hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            hidden = hidden.float()
            value = nn.functional.normalize(hidden.detach(), dim=-1) @ self.value.T
            return torch.cat([nn.functional.linear(hidden, self.rows, self.offsets), value], dim=-1)


class Network(nn.Module):
    """Its outputs are the answers' logits, then the value."""

    def __init__(self, model: Any, answers: Sequence[int]) -> None:
        super().__init__()
        self.model, self._half = model, model.get_output_embeddings().weight.dtype == torch.bfloat16
        self.head = _AnswerHead(model.get_output_embeddings(), answers)
        # Swapping the layer keeps whatever an architecture does to its logits, and skips the rest of the vocabulary.
        model.set_output_embeddings(self.head)
        self._settle()

    def _settle(self) -> None:
        """No dropout, and no float32 copy of every adapted layer's input."""
        for module in self.eval().modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0
            elif isinstance(module, LoraLayer):
                module.cast_input_dtype_enabled = False

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.head.rows.device

    def pad(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        """Token ids as one tensor, padded on the right."""
        return pad_sequence([torch.tensor(tokens) for tokens in sequences], batch_first=True).to(self.device)

    def run(self, **inputs: Any) -> Any:
        """Call the model. The adapter is stored in float32 but computes in the model's precision, as under vLLM."""
        with torch.autocast(self.device.type, torch.bfloat16, self._half):
            return self.model(**inputs)

    def forward(self, sequences: Sequence[TokenSequence]) -> Tensor:
        """The outputs at every end of every sequence. Padding is on the right, where a causal model needs no mask."""
        outputs = self.run(input_ids=self.pad([sequence.tokens for sequence in sequences]), use_cache=False).logits
        rows = [row for row, sequence in enumerate(sequences) for _ in sequence.ends]
        return outputs[rows, [end for sequence in sequences for end in sequence.ends]]

    def trainable(self) -> dict[str, nn.Parameter]:
        """The adapter and the value head, by name."""
        return {name: weights for name, weights in self.named_parameters() if weights.requires_grad}

    def adapter_weights(self) -> dict[str, Tensor]:
        """A copy, under PEFT's names."""
        weights = get_peft_model_state_dict(self.model, state_dict=self.model.state_dict(), save_embedding_layers=False)
        return {name: values.detach().to("cpu", copy=True) for name, values in weights.items()}

    def load_adapter(self, folder: Path) -> None:
        """From a folder in PEFT's format."""
        if isinstance(self.model, PeftModel):
            set_peft_model_state_dict(self.model, load_peft_weights(str(folder), device="cpu"))
        else:
            self.model = PeftModel.from_pretrained(self.model, folder)
            self._settle()

    def save_adapter(self, folder: Path, weights: dict[str, Tensor]) -> None:
        """Write PEFT's format, with the same bytes for the same weights."""
        config = copy.copy(self.model.peft_config["default"])
        config.target_modules, config.inference_mode = sorted(config.target_modules), True
        config.save_pretrained(str(folder))
        save_file(weights, folder / "adapter_model.safetensors", metadata={"format": "pt"})

    def checkpoint_activations(self) -> None:
        """Recompute activations in the backward pass, to save memory."""
        self.model.activation_checkpointing_enable()
        # Transformers would otherwise carry gradients all the way down through layers that have no adapter.
        self.model.disable_input_require_grads()


def with_lora(model: Any, rank: int, layers: int | None, seed: int) -> PeftModel:
    """Adapt every linear map of the top `layers` blocks. The backward pass then stops below them."""
    linear = [(name, module) for name, module in model.named_modules() if isinstance(module, nn.Linear | Conv1D)]
    depth = {name: int(found[1]) for name, _ in linear if (found := re.search(r"\.(\d+)\.", name))}
    lowest = 0 if layers is None else max(depth.values()) + 1 - layers
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=[name for name, block in depth.items() if block >= lowest],
        fan_in_fan_out=any(isinstance(module, Conv1D) for _, module in linear),
        task_type="CAUSAL_LM",
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        adapted = get_peft_model(model, config)
    assert isinstance(adapted, PeftModel)
    return adapted


def group_by_length(sequences: Sequence[TokenSequence], max_tokens: int) -> Iterator[list[int]]:
    """Group sequences by length, so that little of a batch is padding. Yields their indices."""
    batch: list[int] = []
    width = padding = 0
    for index in sorted(range(len(sequences)), key=lambda index: -len(sequences[index].tokens)):
        length = len(sequences[index].tokens)
        padding += width - length
        if batch and (width * (len(batch) + 1) > max_tokens or padding > max(PADDING_TOKENS, max_tokens // 16)):
            yield batch
            batch = []
        if not batch:
            width, padding = length, 0
        batch.append(index)
    if batch:
        yield batch


def answer_rows(sequences: Sequence[TokenSequence]) -> list[range]:
    """Where each sequence's answers stand among those of all."""
    stops = accumulate(len(sequence.ends) for sequence in sequences)
    return [range(stop - len(sequence.ends), stop) for sequence, stop in zip(sequences, stops, strict=True)]


def best_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32
