"""The analyst's page and the API reference. Each is one document that loads nothing from anywhere."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

import jinja2

_STYLE, _SCRIPT = ((files(__package__) / "page" / name).read_text("utf-8") for name in ("style.css", "analyst.js"))
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "page"), autoescape=True)


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; script-src {_source(_SCRIPT)}; style-src {_source(_STYLE)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
}


def analyst() -> str:
    """It needs no token, so it holds nothing of the run."""
    return _TEMPLATES.get_template("analyst.html").render(style=_STYLE, script=_SCRIPT)


def reference(schema: dict[str, Any]) -> str:
    return _TEMPLATES.get_template("reference.html").render(style=_STYLE, schema=schema)
