"""What a policy, as it is typed, does in the loop over days."""

from addictsim.simulators.days.loop import Limits
from addictsim.studies.policies import POLICIES, Policy, combined


def limits_of(text: str, take_up: float = 0.0, stretch: float = 1.0) -> Limits:
    """`take_up` is that of a break prompt, and `stretch` what the policy's feed does to a session's length."""
    parts, numbers = combined(text), {}
    for part in parts:
        numbers.update(zip(POLICIES[part.kind].sets, (part.strength, part.until), strict=False))
    prompts = any(POLICIES[part.kind].is_prompt for part in parts)
    return Limits(stretch=stretch, take_up=take_up if prompts else 0.0, **numbers)


def feed_of(text: str) -> Policy | None:
    """The part of a policy whose effect on a session comes from the session simulators."""
    return next((part for part in combined(text) if not POLICIES[part.kind].sets), None)
