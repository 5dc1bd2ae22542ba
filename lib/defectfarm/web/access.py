"""Who may ask: anyone with the key, or without one, only programs on this machine."""

import hashlib
import ipaddress
import os
import secrets
from urllib.parse import urlsplit

from fastapi import Request

from defectfarm.errors import UserError

KEY_VARIABLE = "DEFECTFARM_API_KEY"
_SHORTEST_KEY = 16


class NoAccessError(UserError):
    pass


def key_from_environment(needed: bool) -> str | None:
    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    if needed and len(key or "") < _SHORTEST_KEY:
        raise UserError(
            f"Set {KEY_VARIABLE} to {_SHORTEST_KEY} characters or more: "
            "it would be open to the network."
        )
    return key


def digest(key: str) -> bytes:
    """Replicas get only this, so the key is never part of Serve's stored state."""
    return hashlib.sha256(key.encode()).digest()


def check_access(request: Request, key_digest: bytes | None) -> None:
    headers = request.headers
    if key_digest is not None:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(digest(key), key_digest):
            raise NoAccessError("Send the endpoint's key as `Authorization: Bearer KEY`.")
        return
    # A web page in a local browser can reach loopback too, but it names its own site.
    addresses = [f"//{headers.get('host', 'localhost')}", *headers.getlist("origin")]
    if not all(is_loopback(_host_of(address)) for address in addresses):
        raise NoAccessError("Without a key, the endpoint answers only requests made to loopback.")


def _host_of(address: str) -> str | None:
    try:
        return urlsplit(address).hostname
    except ValueError:
        return None


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
