"""What defines an LLM simulator, apart from its adapter's weights."""

from typing import Literal

from pydantic import Field

from addictsim.basics import Settings

Backend = Literal["transformers", "vllm"]


class LlmConfig(Settings):
    """The model and its prompt."""

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A Hugging Face causal language model, by name or folder."""
    prompt: Literal["transcript", "per-view"] = "transcript"
    """A growing transcript, so that one pass scores a whole session, or the paper's one prompt for each view."""
    title_tokens: int = Field(12, ge=0, le=64)
    """A title is cut to this many tokens."""
    prior: bool = True
    """The model corrects the fast simulator's logits, instead of answering alone."""
    leaving: bool = True
    """The model also learns when the user leaves. Otherwise that comes from the fast simulator."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the frozen weights. auto takes bfloat16 where the hardware has it."""
