"""How the endpoint and `watch` are run, and the limits of a request."""

from typing import Any, Self

from pydantic import Field, ValidationError

from defectfarm.errors import LimitError, UserError
from defectfarm.settings import Settings, explain

MAX_IMAGES = 256
MAX_PIXELS = 2**28
"""Of all of a request's frames together."""
MAX_REQUESTS = 64
"""In one replica at once."""
UPLOAD_SECONDS = 2
"""A body that takes longer to arrive loses its place when the replica is full."""
RETRY_SECONDS = 1


class Logging(Settings):
    log_mb: float = Field(0, ge=0)
    """Room for each model's log of answers and queued images. 0 keeps none."""
    audit_share: float = Field(0.01, ge=0, le=1)
    """Of the accepted answers, those that join the review queue at random."""

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(explain(error)) from error


class Serving(Logging):
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    replicas: int | None = Field(None, ge=1, le=1000)
    """Unset, from one to one for each CPU that the cluster has or can grow to, with the load."""
    gpus: float | None = Field(None, ge=0, le=1)
    """Each replica's share of a GPU. Unset, a small one if the cluster has any."""
    request_timeout_s: float = Field(120, gt=0)
    idle_seconds: float = Field(300, ge=0)
    """How long the load stays low before replicas stop."""
    wait_minutes: float = Field(15, gt=0)
    """How long the replicas may take to start, with the nodes that they need."""


class Watching(Logging):
    settle: float = Field(2, ge=0)
    """The seconds for which a lot's files must be unchanged before it is delivered."""
    patience: float = Field(60, ge=0)
    """The same, before a lot that cannot be read is set aside."""
    skip_bad_rows: bool = False
    once: bool = False


def check_count(images: int) -> None:
    """Each parser asks as soon as it knows, before it spends the memory."""
    if images > MAX_IMAGES:
        raise LimitError(f"A request holds at most {MAX_IMAGES} images or positions.")
