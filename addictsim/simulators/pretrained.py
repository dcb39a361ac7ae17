"""Load a pretrained model or tokenizer from a folder, the Hugging Face cache or the hub."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import try_to_load_from_cache

from addictsim.basics import InputError


def load_pretrained(loader: Any, model: str, key_file: str, option: str = "--model", **settings: Any) -> Any:
    """Once a model is here the hub is not asked again: a run then contacts nothing, and its adapter keeps its model."""
    with suppress(OSError, ValueError), _without_bars():
        # By folder: given a name, transformers asks the hub about optional files even with `local_files_only`.
        if isinstance(cached := try_to_load_from_cache(model, key_file), str):
            return loader.from_pretrained(Path(cached).parent, **settings)
    try:
        with _without_bars() if Path(model).is_dir() else nullcontext():
            return loader.from_pretrained(model, **settings)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the model {model}: {cause} Give {option} a hub name or a folder.") from error


@contextmanager
def _without_bars() -> Iterator[None]:
    shown = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            transformers.logging.enable_progress_bar()
