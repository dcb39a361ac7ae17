"""The blocks below the adapter never change, so what they make of a prompt is computed once and kept."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from addictsim.basics import Array
from addictsim.simulators.llm.backends import TransformersBackend
from addictsim.simulators.llm.network import Network, TokenSequence


class FrozenBlocks:
    """Makes a network skip those blocks in any pass whose sequences have all been kept."""

    def __init__(self, network: Network, enabled: bool) -> None:
        self.kept: dict[tuple[int, ...], Tensor] = {}
        self._backend, self._keeping = TransformersBackend(network), False
        self._keys: list[tuple[int, ...]] = []
        self._states: Tensor | None = None
        blocks = max((own for own in network.modules() if isinstance(own, nn.ModuleList)), key=len)
        depth = [any(weights.requires_grad for weights in block.parameters()) for block in blocks].index(True)
        self._skips = enabled and depth > 0
        if self._skips:
            for block in list(blocks)[:depth]:
                block.forward = partial(self._through, block.forward)
            blocks[depth - 1].register_forward_hook(self._record)
            network.register_forward_pre_hook(self._look_up)
            network.register_forward_hook(self._forget, always_call=True)

    def read(self, sequences: Sequence[TokenSequence]) -> Array:
        """As `LlmBackend.score`, and keep them. Rounding depends on the batch, so call this alike in a resumed run."""
        self._keeping = True
        try:
            return self._backend.score(sequences)
        finally:
            self._keeping = False

    def keep(self, sequences: Sequence[TokenSequence]) -> None:
        """Read those that are new, if that will save anything."""
        if self._skips and (new := [sequence for sequence in sequences if tuple(sequence.tokens) not in self.kept]):
            self.read(new)

    def _look_up(self, _network: nn.Module, inputs: tuple[Sequence[TokenSequence]]) -> None:
        self._keys = [tuple(sequence.tokens) for sequence in inputs[0]]
        if all(key in self.kept for key in self._keys):
            self._states = pad_sequence([self.kept[key] for key in self._keys], batch_first=True)

    def _forget(self, *_: Any) -> None:
        self._keys, self._states = [], None

    def _through(self, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        return forward(*inputs, **options) if self._states is None else self._states

    def _record(self, _block: nn.Module, _inputs: Any, states: Any) -> None:
        # An architecture whose blocks return more than their states is simply not skipped.
        if self._keeping and torch.is_tensor(states):
            for key, own in zip(self._keys, states, strict=True):
                self.kept.setdefault(key, own[: len(key)].clone())
