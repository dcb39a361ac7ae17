"""The two pages. Each holds its own style and script, and nothing of the run: it asks for that, with the token."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
from starlette.responses import HTMLResponse

from addictsim.service.messages import HELD_OUT, MAX_STUDY_SESSIONS
from addictsim.studies import MAX_DAYS

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "page"), autoescape=True)
_FEEDS = '"sessions": [{"user_id": "7", "video_ids": ["12", "40", "3"]}]'
_EXAMPLES = {
    "/v1/simulate": f"{{{_FEEDS}}}",
    "/v1/whatif": f'{{{_FEEDS}, "policies": ["mmr:0.3"]}}',
    "/v1/studies": '{"policies": ["limit:20"], "held_out": 500}',
    "/v1/scenarios": '{"policies": ["daily-limit:60"], "days": 14}',
}


@dataclass(frozen=True)
class Page:
    """HTML, and a content security policy under which it can load and run nothing else."""

    html: str
    policy: str

    def response(self, status: int = 200, headers: dict[str, str] | None = None) -> HTMLResponse:
        """The page as an answer."""
        return HTMLResponse(self.html, status, {"Content-Security-Policy": self.policy} | (headers or {}))


def analyst() -> Page:
    """The run's findings, and scenarios side by side."""
    scripts = ["common.js", "findings.js", "builder.js", "jobs.js", "results.js", "analyst.js"]
    return _page("analyst.html", scripts, most_days=MAX_DAYS, held_out=HELD_OUT, most_sessions=MAX_STUDY_SESSIONS)


def reference(schema: dict[str, Any] | None) -> Page:
    """The API's schema. Without one, the page asks for the token and then fetches itself."""
    return _page("reference.html", ["common.js", "reference.js"], schema=schema, examples=_EXAMPLES)


def _page(template: str, scripts: list[str], **values: Any) -> Page:
    folder = files(__package__) / "page"
    script = "".join((folder / name).read_text("utf-8") for name in scripts)
    style = (folder / "style.css").read_text("utf-8")
    hashes = [base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (script, style)]
    policy = (
        "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return Page(_TEMPLATES.get_template(template).render(script=script, style=style, **values), policy.format(*hashes))
