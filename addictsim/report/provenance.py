"""A run's settings as lines that can be filed."""

import re
from typing import Any

_PATH = re.compile(r"^([a-z0-9]+://|[A-Za-z]:\\|~?[/\\]|\.\.?[/\\])")
_TABLES = ("users", "videos", "feeds")
_WITHHELD = "a condition on user ids (withheld)"


def flatten_settings(settings: dict[str, Any]) -> dict[str, str]:
    """Nested settings by dotted name, without the folders in paths or the user ids in conditions."""
    flat = dict(_leaves(settings, ""))
    mapped = (str(value).partition(":")[0] for name, value in flat.items() if name.endswith("columns.user_id"))
    id_column = re.compile(
        rf"\W*({'|'.join(['user_?id', 'user_?idx', 'user', 'uid', *map(re.escape, mapped)])})\b", re.I
    )
    lines = {}
    for name, value in flat.items():
        key, texts = name.rpartition(".")[2], []
        for text in map(_spelled, value if isinstance(value, list | tuple) else [value]):
            if key in ("where", "group") and id_column.match(text):
                text = _WITHHELD
            texts.append(without_folders(f"./{text}" if key in _TABLES else text))
        lines[name] = ", ".join(texts) or "none"
    return lines


def without_folders(text: str) -> str:
    """A path's folders may say more about the analyst than a filed report should. A model's hub name is no path."""
    return re.split(r"[/\\]", text.rstrip("/"))[-1] if _PATH.match(text) else text


def _leaves(settings: dict[str, Any], prefix: str) -> list[tuple[str, Any]]:
    return [
        leaf
        for name, value in settings.items()
        for leaf in (_leaves(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)])
    ]


def _spelled(value: Any) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
