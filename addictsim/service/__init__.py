"""The HTTP API, its page and its client. Here are the settings of the service."""

from typing import Self

from pydantic import Field, model_validator

from addictsim.basics import Settings

TOKEN_VARIABLE = "ADDICTSIM_TOKEN"


class ServeConfig(Settings):
    """Where the service listens, and how it scales."""

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a bearer token in ADDICTSIM_TOKEN."""
    min_replicas: int = Field(1, ge=1)
    """Replicas of the fast simulator that always run."""
    max_replicas: int = Field(2, ge=1)
    """Replicas of the fast simulator are added under load, up to this many."""
    replica_cpus: float = Field(0.25, ge=0)
    """What Ray sets aside for each replica and study. A busy one uses a whole core, so give 1 on a cluster."""
    batch_requests: int = Field(64, ge=1, le=256)
    """The most requests that are simulated together. 1 turns batching off."""
    queued_requests: int = Field(256, ge=1)
    """Once this many requests wait for a full replica, the next gets a 429."""
    llm_replicas: int = Field(1, ge=0)
    """The most replicas of the run's LLM. 0 leaves it out."""
    llm_gpus: float | None = Field(None, ge=0, le=1)
    """For each of those, and for a study with the LLM. By default 1 if a node that is up has a GPU."""
    running_studies: int = Field(1, ge=1, le=16)
    """Study jobs that run at the same time."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("--min-replicas is above --max-replicas")
        return self
