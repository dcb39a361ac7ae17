"""A frozen sentence embedding: the mean of a pretrained encoder's last layer. Only this needs the text model."""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from addictsim.basics import Array, InputError, Progress, no_progress

MAX_TOKENS = 64
"""A longer text is cut. This is about 45 English words, or 90 Chinese characters."""
_BATCH_TEXTS = 32
_REMEMBERED_TEXTS = 20_000
_PROBE = "A cat plays the piano. 猫弹钢琴"


class TextEncoder:
    """Turns texts into vectors of length 1, on the CPU. Threads may share it."""

    def __init__(self, model: str) -> None:
        import transformers  # it takes seconds, which a log without text should not pay

        from addictsim.simulators.pretrained import load_pretrained

        self.model, self._lock, self._known = model, threading.Lock(), dict[str, Array]()
        self._tokenizer = load_pretrained(transformers.AutoTokenizer, model, "tokenizer.json", "--fast-text-model")
        self._network = load_pretrained(
            transformers.AutoModel, model, "config.json", "--fast-text-model", dtype="float32"
        )
        try:
            self.probe_d = self._vectors([_PROBE])[0]
            """The embedding of a fixed text, by which two encoders are known to be the same."""
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{model} cannot embed text: give --fast-text-model a sentence embedding.") from error

    def encode(self, texts: Sequence[str], progress: Progress = no_progress) -> Array:
        """Text × dimension, for one text or more. Those of recent calls are not encoded again."""
        with self._lock:
            if len(self._known) > _REMEMBERED_TEXTS:
                self._known.clear()
            new = sorted(set(texts) - self._known.keys(), key=lambda text: (len(text), text))
            for first in range(0, len(new), _BATCH_TEXTS):
                batch = new[first : first + _BATCH_TEXTS]
                self._known.update(zip(batch, self._vectors(batch), strict=True))
                progress(first + len(batch), len(new))
            return np.stack([self._known[text] for text in texts])

    def _vectors(self, texts: list[str]) -> Array:
        import torch

        tokens = self._tokenizer(
            texts, padding=True, truncation=True, max_length=MAX_TOKENS, split_special_tokens=True, return_tensors="pt"
        )
        with torch.inference_mode():
            total_nd = (self._network(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
            return torch.nn.functional.normalize(total_nd).numpy()


@lru_cache(maxsize=1)
def open_encoder(model: str) -> TextEncoder:
    """The encoder of a hub name or a folder, loaded once in a process."""
    return TextEncoder(model)
