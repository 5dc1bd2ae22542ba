"""JSON records that say which version of their format they follow."""

import json
from datetime import UTC, datetime
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from defectfarm.errors import UserError
from defectfarm.workspace.storage import Location


def now() -> datetime:
    return datetime.now(UTC)


class Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, ser_json_inf_nan="strings")

    format: int = 1
    created: datetime = Field(default_factory=now)

    def save(self, location: Location) -> None:
        location.write_bytes(self.model_dump_json(indent=2).encode())

    @classmethod
    def load(cls, location: Location) -> Self:
        try:
            values = json.loads(location.read_bytes())
            if values["format"] > cls.model_fields["format"].default:
                raise UserError(
                    f"{location} was written by a newer defectfarm. Upgrade to open it."
                )
            return cls.model_validate(values)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{location} is damaged: {error}") from error
