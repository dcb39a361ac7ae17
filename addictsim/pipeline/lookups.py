"""What a large log has beyond the sample that its simulators rest on."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress

import polars as pl

from addictsim.addiction import UNKNOWN
from addictsim.basics import Array
from addictsim.pipeline.results import Run
from addictsim.simulators.config import Sample
from addictsim.simulators.features import Features
from addictsim.simulators.newcomers import welcome

BATCH_VIEWS = 2_000_000
"""About how much history is in memory at a time."""


def with_known(run: Run, basis: Features, user_ids: Iterable[str], video_ids: Iterable[str]) -> Features:
    """A basis that also knows those of these users and videos that are anywhere in the run's log."""
    if run.whole:
        return basis
    if videos := _lacking(video_ids, basis.catalog.video_codes):
        basis = welcome(basis, videos=run.videos(videos))
    if users := _lacking(user_ids, basis.catalog.user_codes):
        audit = run.audit
        size = max(BATCH_VIEWS * audit.users // audit.views, 1)
        for first in range(0, len(users), size):
            batch = users[first : first + size]
            basis = welcome(basis, run.profiles(batch), history=run.history(batch))
    return basis


def sample_of(run: Run, views: pl.DataFrame) -> Sample | None:
    """How much of the log `views` is, which is `run.sample`. None if it is all of it."""
    audit = run.audit
    if len(views) == audit.views:
        return None
    return Sample(
        users=views["user"].n_unique(),
        views=len(views),
        log_users=audit.users,
        log_views=audit.views,
        without_treated=run.sample_files != run.audit_files,
    )


def beyond_sample(run: Run) -> list[str]:
    """What a stage that calls these functions also needs, as the log can change while its sample stays the same."""
    return [] if run.whole else ["audit.json"]


def _lacking(ids: Iterable[str], codes_of: Callable[[Sequence[str]], Array]) -> list[str]:
    distinct = list(dict.fromkeys(ids))
    return list(compress(distinct, codes_of(distinct) == UNKNOWN))
