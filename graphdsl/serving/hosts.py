"""Telling this machine's own clients from web pages, which a browser lets reach any address."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache

from graphdsl.diagnostics import quoted
from graphdsl.serving.rest_errors import RestError

_AUTHORITY = r"(?:\[(?P<literal>[^\]]*)\]|(?P<name>[^:]*))(?::[0-9]*)?"
_FORMS = {b"host": re.compile(_AUTHORITY), b"origin": re.compile("https?://" + _AUTHORITY)}


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    """True if the host is loopback by its text: what another name resolves to can change."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() in ("localhost", "localhost.")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def refuse_web_pages(headers: Iterable[tuple[bytes, bytes]]) -> None:
    """Raises for a `Host` or an `Origin` that is not loopback.

    A browser gives every POST an Origin. A page that has pointed its own name at this machine can
    GET without one, but that name is then the Host.
    """
    for header, value in headers:
        if header in _FORMS:
            text = value.decode("latin-1").strip()
            found = _FORMS[header].fullmatch(text)
            if not (found and is_loopback(found["literal"] or found["name"] or "")):
                message = (
                    f"Refused: the {header.decode().title()} header is {quoted(text)}. A server on "
                    "loopback answers only to localhost, 127.0.0.1 and [::1]. See --host."
                )
                raise RestError(message, 403)
