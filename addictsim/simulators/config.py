"""Settings of the fast simulator and the boosted baseline, and how much of a large log they rest on."""

from pydantic import Field

from addictsim.basics import Record, Settings

EPOCHS, PASSED_VIEWS = 8, 2_000_000
VALIDATION_VIEWS = 100_000
"""At most this many tell a model when to stop."""


class FastConfig(Settings):
    """The size of the fast simulator, and how long it trains."""

    members: int = Field(8, ge=2, le=64)
    """Refits to reweighted users. Their differences give the model's share of every what-if interval."""
    width: int = Field(64, ge=4, le=1024)
    epochs: int | None = Field(None, ge=1)
    """Passes over the training views. By default 8, or as many fewer as pass over two million views in all."""
    batch_views: int = Field(512, ge=1)
    learning_rate: float = Field(6e-3, gt=0)
    weight_decay: float = Field(0.2, ge=0)
    max_views: int = Field(1_000_000, ge=1)
    """A larger log is sampled down to this many training views."""

    def epochs_for(self, views: int) -> int:
        """For this many training views."""
        return self.epochs or min(EPOCHS, -(-PASSED_VIEWS // views))


class Sample(Record):
    """A random set of whole users, of whom the very heaviest are thinned."""

    users: int
    views: int
    log_users: int
    log_views: int

    def __str__(self) -> str:
        views = f"{self.views:,} of the log's {self.log_views:,} views"
        if self.users == self.log_users:
            return f"The simulators rest on {views}, as the heaviest users' were thinned."
        return f"The simulators rest on a random {self.users:,} of {self.log_users:,} users, with {views}."
