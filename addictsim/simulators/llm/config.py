"""What defines an LLM simulator, apart from its adapter's weights."""

import json
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from addictsim.basics import Settings

Backend = Literal["transformers", "vllm"]


class LlmConfig(Settings):
    """The model and its prompt."""

    FOR_LETTERS: ClassVar[dict[str, Any]] = {"prompt": "transcript", "title_tokens": 48}
    """The defaults of a model that answers every view with a letter."""

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A Hugging Face causal language model, by name or folder."""
    prompt: Literal["words", "transcript", "per-view"] = "words"
    """words reads each title, set of tags and profile once. The others answer every view with a letter: in a growing
    transcript, which is the default with no prior, or after the paper's one prompt for each view."""
    title_tokens: int = Field(96, ge=0, le=256)
    """A title is cut to this many tokens. A Chinese character takes up to three."""
    field_tokens: int = Field(24, ge=0, le=256)
    """The same for a video's tags, and for each part of a profile."""
    prior: bool = True
    """The model corrects the fast simulator's logits, instead of answering alone."""
    leaving: bool = True
    """The model also learns when the user leaves. Otherwise that comes from the fast simulator."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the frozen weights. auto takes bfloat16 where the hardware has it."""

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_its_prompt(cls, given: dict[str, Any]) -> dict[str, Any]:
        try:
            prior = TypeAdapter(bool).validate_python(given.get("prior", True))
        except ValidationError:
            return given  # the field itself says what is wrong
        return given if given.get("prompt", "words" if prior else None) == "words" else cls.FOR_LETTERS | given

    @model_validator(mode="after")
    def _words_have_a_prior(self) -> Self:
        if self.prompt == "words" and not self.prior:
            raise ValueError("words only move the fast forecast, so with no prior the prompt is transcript or per-view")
        return self

    @classmethod
    def stored(cls, text: bytes) -> Self:
        """From simulator.json. A model that has no `field_tokens` there was trained on fields of four tokens."""
        return cls(**{"field_tokens": 4} | json.loads(text))
