"""How much of the held-out log an evaluation uses."""

from pydantic import Field

from addictsim.basics import Settings

FAST_VIEWS, LLM_VIEWS = 1_000_000, 50_000


class EvaluationConfig(Settings):
    """The sizes of the test set and of the free run."""

    test_views: int | None = Field(None, ge=1)
    """A larger test set is sampled down to about this many views, in whole sessions: by default 50,000 with an LLM and
    a million without."""
    free_views: int = Field(1500, ge=1)
    """About how many views each simulator plays on its own answers."""
