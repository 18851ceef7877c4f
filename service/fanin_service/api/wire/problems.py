"""Errors as RFC 9457 problem documents."""

import json
import math
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import Response

from fanin.errors import FaninError, Unauthenticated
from fanin_service import calls

MEDIA_TYPE = "application/problem+json"


def answer(error: FaninError, headers: Mapping[str, str] | None = None) -> Response:
    document: dict[str, object] = {
        "type": "about:blank",
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "detail": str(error),
        "code": error.code,
    }
    headers = dict(headers or {})
    if error.retry_after is not None:
        document["retry_after"], headers["retry-after"] = error.retry_after, str(math.ceil(error.retry_after))
    if isinstance(error, Unauthenticated):
        headers["www-authenticate"] = "Bearer"
    if error.status == HTTPStatus.UNSUPPORTED_MEDIA_TYPE:
        headers["accept-encoding"] = "gzip, deflate"
    if call := calls.current.get():
        document["request_id"], call.problem = call.id, str(error)
        if call.is_inference:
            return Response(json.dumps({"error": str(error)}), error.status, headers, "application/json")
    return Response(json.dumps(document), error.status, headers, MEDIA_TYPE)


def with_status(error: FaninError, status: int) -> FaninError:
    """For the few cases where HTTP has a closer status than the class's own."""
    error.status = status
    return error
