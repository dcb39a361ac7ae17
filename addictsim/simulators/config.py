"""Settings of the fast simulator and the boosted baseline, and how much of a large log they rest on."""

from pydantic import Field

from addictsim.basics import Record, Settings
from addictsim.stats.intervals import Interval

EPOCHS, PASSED_VIEWS = 8, 2_000_000
VALIDATION_VIEWS = 100_000
"""At most this many tell a model when to stop."""
TEXT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class FastConfig(Settings):
    """The size of the fast simulator, and how long it trains."""

    members: int = Field(8, ge=2, le=64)
    """Refits to reweighted users. Their differences give the model's share of every what-if interval."""
    width: int = Field(64, ge=4, le=1024)
    """The units in each of a network's two hidden layers."""
    epochs: int | None = Field(None, ge=1)
    """Passes over the training views. By default 8, or as many fewer as pass over two million views in all."""
    batch_views: int = Field(512, ge=1)
    """The views in one step of training. A small log gets fewer."""
    learning_rate: float = Field(6e-3, gt=0)
    """AdamW's at the start. It falls in a straight line to zero."""
    weight_decay: float = Field(0.2, ge=0)
    """AdamW's."""
    max_views: int = Field(1_000_000, ge=1)
    """A larger log is sampled down to this many training views."""
    text_model: str = Field(TEXT_MODEL, min_length=1)
    """The sentence embedding of titles and tags: a hub name, a folder, or none. A log without them loads no model."""
    text_limit: int = Field(20_000, ge=2)
    """At most this many distinct texts are encoded. Videos with other texts count as having none."""

    def epochs_for(self, views: int) -> int:
        """For this many training views."""
        return self.epochs or min(EPOCHS, -(-PASSED_VIEWS // views))


class TextReading(Record):
    """Whether the fast simulator uses the embedding of titles and tags."""

    texts: int = 0
    """The distinct texts of the videos that simulators rest on."""
    encoded: int = 0
    """How many of them were encoded: none where the model could not be loaded."""
    used: bool = False
    error_change: Interval | None = None
    """What text does to the squared error of the expected C on validation views, as a share. Null with few users."""

    def sentence(self) -> str:
        """The finding in plain words."""
        if not self.encoded:
            return (
                "The fast simulator does not use titles and tags, as the text model could not be loaded. Train again "
                "where it can be downloaded, or give --fast-text-model a folder."
            )
        if self.used:
            text = "The fast simulator uses titles and tags, as their embedding improved its forecasts before the test."
        else:
            text = (
                "The fast simulator leaves out titles and tags, as their embedding did not clearly improve forecasts."
            )
        if self.encoded < self.texts:
            text += f" It read {self.encoded:,} of the {self.texts:,} texts: raise --fast-text-limit for more."
        return text


class Sample(Record):
    """A random set of whole users, of whom the very heaviest are thinned."""

    users: int
    views: int
    log_users: int
    log_views: int
    without_treated: bool = False
    """An experiment's treated rows were set aside too."""

    def __str__(self) -> str:
        views = f"{self.views:,} of the log's {self.log_views:,} views"
        if self.without_treated:
            return f"The simulators rest on {views}, from {self.users:,} users. The treated rows were set aside."
        if self.users == self.log_users:
            return f"The simulators rest on {views}, as the heaviest users' were thinned."
        return f"The simulators rest on a random {self.users:,} of {self.log_users:,} users, with {views}."
