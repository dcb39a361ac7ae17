"""What a served run can answer. Every request is held against that before any work."""

import polars as pl

from addictsim.basics import InputError
from addictsim.service.messages import (
    MAX_LLM_VIEWS,
    MAX_VIEWS,
    STUDY_FACTOR,
    Comparing,
    SimulateRequest,
    StudyRequest,
    WhatifRequest,
)
from addictsim.service.replies import PolicyDescription, ProfileColumn, RunDescription
from addictsim.simulators.basis import Basis
from addictsim.stats.small_groups import MIN_USERS
from addictsim.studies.config import KINDS, StudyConfig
from addictsim.studies.design import obstacles
from addictsim.studies.groups import in_group

_LISTED_VALUES = 50


def describe_policies(basis: Basis, sampled_feed: bool = False) -> dict[str, PolicyDescription]:
    reasons = obstacles(basis, sampled_feed)
    return {
        name: PolicyDescription(label=k.label, strength=k.strength, limits=k.limits, untestable=reasons.get(name))
        for name, k in KINDS.items()
    }


def describe_profile(basis: Basis) -> dict[str, ProfileColumn]:
    def describe(column: pl.Series) -> ProfileColumn:
        if column.dtype.is_numeric():
            return ProfileColumn(numeric=True, values=[])
        counts = column.cast(pl.String).drop_nulls().rename("value").value_counts().filter(pl.col("count") >= MIN_USERS)
        common = counts.sort("count", "value", descending=[True, False]).head(_LISTED_VALUES)
        return ProfileColumn(numeric=False, values=common["value"].to_list())

    return {column.name: describe(column) for column in basis.profiles.drop("user_id")}


def admit(request: SimulateRequest | WhatifRequest | StudyRequest, run: RunDescription) -> int:
    """The most views that the request can simulate, if nothing is wrong with it."""
    if request.simulator not in run.simulators:
        raise InputError(f"simulator: this run has {', '.join(run.simulators)}.")
    _check_newcomers(request, run)
    if (reason := run.policies["nfm"].untestable) and any(len(feed.video_ids) > 1 for feed in request.sessions or ()):
        raise InputError(f"sessions: an order of your own cannot be tested on this log: {reason}. Use a fuller log.")
    fast, study = request.simulator == "fast", isinstance(request, StudyRequest)
    plays, videos, field = request.plays, sum(len(feed.video_ids) for feed in request.sessions or ()), "sessions"
    if isinstance(request, Comparing):
        _check_group(request.group, run)
        members = run.members if fast else 1
        plays = -(-plays // members) * members * (len(request.policies) + 1)
    if isinstance(request, StudyRequest) and request.sessions is None:
        if request.users or request.videos:
            raise InputError("sessions: new users and videos are in no held-out session. Give the feeds too.")
        # An LLM plays a sample of fixed size.
        videos, field = request.held_out * run.horizon * fast, "held_out"
    limit = (MAX_VIEWS if fast else MAX_LLM_VIEWS) * (STUDY_FACTOR if study else 1)
    if videos * plays > limit:
        job = ", or submit it to /v1/studies" if isinstance(request, WhatifRequest) else ""
        raise InputError(
            f"{field}: this would simulate {videos * plays:,} views, over {limit:,}. Send fewer, lower samples{job}."
        )
    return videos * plays


def _check_newcomers(request: SimulateRequest | Comparing, run: RunDescription) -> None:
    described = {"users": [own.user_id for own in request.users], "videos": [own.video_id for own in request.videos]}
    for field, ids in described.items():
        if len(set(ids)) < len(ids):
            raise InputError(f"{field}: an id is described twice. Describe each once.")
    for place, user in enumerate(request.users):
        for name, value in user.profile.items():
            if name not in run.profile:
                raise InputError(f"users.{place}.profile.{name}: the run has {', '.join(run.profile) or 'no profile'}.")
            if isinstance(value, str) and run.profile[name].numeric:
                raise InputError(f"users.{place}.profile.{name}: give a number.")


def _check_group(rule: str | list[str] | None, run: RunDescription) -> None:
    if rule is not None:
        nobody = pl.DataFrame(schema={name: pl.Float64 if c.numeric else pl.String for name, c in run.profile.items()})
        try:
            in_group(nobody, StudyConfig.model_validate({"group": rule}).group)
        except InputError as error:
            raise InputError(f"group: {error}") from None
