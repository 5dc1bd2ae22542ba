"""Reads a request's JSON after the access check and within the limit on size, unlike FastAPI."""

from typing import Any

from fastapi import Depends, Request
from pydantic import BaseModel, ValidationError

from defectfarm.errors import UserError
from defectfarm.settings import explain
from defectfarm.web.bodies import read_body


def body(model: type[BaseModel]) -> Any:
    async def parse(request: Request) -> BaseModel:
        try:
            return model.model_validate_json(await read_body(request))
        except ValidationError as error:
            raise UserError(explain(error)) from error

    return Depends(parse)
