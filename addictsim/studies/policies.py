"""The built-in policies. One entry in `POLICIES` adds a policy to the command line, the study, the API and its page.

The command line imports this file as it starts, so a policy that needs NumPy imports it inside its own function.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from addictsim.basics import Array, InputError

MAX_FEED_VIEWS = 2000


class PolicyKind(NamedTuple):
    """A policy at any strength."""

    label: str
    """{} stands for the strength. Without it, a strength other than the default is added at the end."""
    role: Literal["order", "feed", "rerank", "cap", "stop"]
    """An order sorts the candidates, and a feed shows other videos in their place. A re-ranker adjusts the ranking
    that `rerank_from` names. A cap reorders the baseline's feed, and a stop ends its sessions early. Re-rankers need a
    log with providers, and caps one with categories."""
    apply: Callable[[Any, float], Array]
    """Takes a `rerankers.Ranker` and the strength, and returns the candidates' rows in the order to show. A feed's
    returns as many video codes. A stop's takes a `simulate.Watched`, and returns whether it is due at each view."""
    strength: float | None = None
    """The default, for a policy that has one."""
    limits: tuple[float, float] = (0.0, 1.0)
    sweep: tuple[float, ...] = ()
    """The strengths that a sweep tries, from the mildest."""
    whole: bool = False
    """The strength is a whole number."""
    cuts_video: bool = False
    """A stop that ends the playing video too, once the session has lasted its strength in minutes."""
    is_prompt: bool = False
    """A stop that users may dismiss, so that its take-up has to be assumed."""


def _every(watched: Any, minutes: float) -> Array:
    return watched.seconds_after // (60 * minutes) > watched.seconds_before // (60 * minutes)


def _capped(ranker: Any, longest: float) -> Array:
    return ranker.capped(int(longest))


_WEIGHTS, _MINUTES = (0.001, 0.003, 0.01, 0.03, 0.5), (0.1, 1440)
POLICIES = {
    "logged": PolicyKind("Logged order", "order", lambda ranker, _: ranker.logged_order),
    "random": PolicyKind("Random order", "order", lambda ranker, _: ranker.best_first(ranker.random_draws)),
    "nfm": PolicyKind("NFM ranking", "order", lambda ranker, _: ranker.nfm_order),
    "score": PolicyKind("Platform's score", "order", lambda ranker, _: ranker.platform_order),
    "unpersonalised": PolicyKind("Feed that is not personalised", "feed", lambda ranker, _: ranker.unpersonalised),
    "cpfair": PolicyKind("CP-Fair", "rerank", lambda r, s: r.cpfair(s), 0.5, (0, 100), (0.03, 0.1, 0.5, 1, 3)),
    "pmmf": PolicyKind("P-MMF", "rerank", lambda r, s: r.pmmf(s), 1, (0, 1000), (0.3, 1, 3, 10, 30)),
    "mmr": PolicyKind("MMR", "rerank", lambda r, s: r.mmr(s), 0.5, (0, 1), _WEIGHTS),
    "dpp": PolicyKind("DPP", "rerank", lambda r, s: r.dpp(s), 0.01, (0, 1), _WEIGHTS),
    "calibrated": PolicyKind(
        "Calibrated", "rerank", lambda r, s: r.calibrated(s), 0.5, (0, 1), (0.01, 0.03, 0.1, 0.5, 0.9)
    ),
    "cap": PolicyKind("Category runs capped at {}", "cap", _capped, 1, (1, MAX_FEED_VIEWS), (5, 3, 2, 1), whole=True),
    "limit": PolicyKind(
        "Limit of {} min per session", "stop", _every, 20, _MINUTES, (60, 40, 20, 10, 5), cuts_video=True
    ),
    "break": PolicyKind("Break prompt every {} min", "stop", _every, 10, _MINUTES, (40, 20, 10, 5), is_prompt=True),
}
PAPER_POLICIES = ("logged", "nfm", "cpfair", "pmmf")
DEFAULT_SWEEP = ("mmr", "cap", "limit")


class Policy(NamedTuple):
    """A built-in policy at one strength."""

    kind: str
    strength: float

    @classmethod
    def parse(cls, text: str) -> "Policy":
        """Read `mmr` or `mmr:0.3`."""
        name, colon, number = text.strip().lower().partition(":")
        spellings = {known.replace("-", "").replace("_", ""): known for known in POLICIES}
        name = spellings.get(name.replace("-", "").replace("_", ""), name)
        if name not in POLICIES:
            raise InputError(f"There is no policy {text!r}: choose from {', '.join(POLICIES)}, or give it in --feeds.")
        kind = POLICIES[name]
        if not colon:
            return cls(name, float(kind.strength or 0))
        if kind.strength is None:
            raise InputError(f"The policy {name} takes no strength: write {name!r}, not {text!r}.")
        try:
            strength = float(number)
        except ValueError:
            strength = float("nan")
        low, high = kind.limits
        if not low <= strength <= high or (kind.whole and not strength.is_integer()):
            what = "a whole number" if kind.whole else "a number"
            raise InputError(f"{text!r} needs {what} from {low:g} to {high:g}, as in {name}:{kind.strength:g}.")
        return cls(name, strength)

    @property
    def role(self) -> str:
        """As in `PolicyKind`."""
        return POLICIES[self.kind].role

    @property
    def label(self) -> str:
        """The name that readers see."""
        kind = POLICIES[self.kind]
        if "{}" in kind.label or kind.strength in (None, self.strength):
            return kind.label.format(f"{self.strength:g}")
        return f"{kind.label} at {self.strength:g}"
