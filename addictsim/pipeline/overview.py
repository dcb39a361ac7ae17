"""The study that a report's first page ranks: how kept studies are judged, and the one that `run` adds for it."""

from typing import Any

from addictsim.addiction.findings import Audit
from addictsim.simulators.days.forecast import MEMBERS
from addictsim.studies import StudyConfig
from addictsim.studies.days.policies import policy_names
from addictsim.studies.days.study import PLAYED_DAYS
from addictsim.studies.policies import SESSION_POLICIES

OVERVIEW, DAYS = "overview", 14
_POLICIES = ("daily-limit:60", "curfew:22-6", "limit", "break", "unpersonalised", "cap")
_ROUND_MINUTES = (5, 10, 15, 20, 30, 45, 60, 90, 120, 180)


def breadth(settings: dict[str, Any]) -> tuple[bool, bool, int]:
    """How well a study says which change helps most, from its stage: over days, for everyone, and of many policies."""
    stored, has_own = settings["study"], bool(settings.keys() & {"feeds", "own_policies"})
    config = StudyConfig.model_construct(policies=stored["policies"], sweep=stored.get("sweep", ()))
    if stored.get("days"):
        return True, not stored.get("group"), len(policy_names(config, has_own)) + has_own
    return False, not stored.get("group"), len(config.policies) + has_own or len(SESSION_POLICIES)


def overview_config(config: StudyConfig, audit: Audit) -> StudyConfig:
    """A quick study over days of the policies that the user chose, or else of one of each main kind."""
    # An hour may bind nobody or everybody, so a second limit is near the length of this log's usual day.
    usual = audit.usage.minutes_per_day.mean if audit.usage.minutes_per_day else 60
    limit = f"daily-limit:{min(_ROUND_MINUTES, key=lambda minutes: abs(minutes - usual))}"
    policies = config.policies or tuple(dict.fromkeys([limit, *_POLICIES]))
    # One play by each refit is less than the default for a small log, and more for a large one.
    samples = 1 if audit.users * DAYS * MEMBERS < PLAYED_DAYS else None
    return config.model_copy(update={"days": DAYS, "policies": policies, "sweep": (), "samples": samples})
