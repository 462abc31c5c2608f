"""Checks of the Origin and Host headers, against cross-site request forgery and DNS rebinding."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from viewfinder import UsageError
from viewfinder.gateway.errors import ForbiddenError

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class OriginPolicy:
    """The origins and hosts that a gateway accepts.

    Args:
        origins: The origins that are allowed in addition to the gateway's own.
        hosts: The allowed host names, or None to allow any.

    Raises:
        UsageError: An origin is not `scheme://host[:port]`, or `hosts` is a string.
    """

    def __init__(self, origins: Collection[str], hosts: Collection[str] | None) -> None:
        self.allowed_origins = [origin.rstrip("/").lower() for origin in origins]
        if isinstance(hosts, str) or not all(map(_is_valid_origin, self.allowed_origins)):
            raise UsageError(
                'origins= and hosts= must be lists such as ["https://app.example.com"] and '
                f'["app.example.com"], got {origins!r} and {hosts!r}. "*" is not accepted, '
                "because it would let any site act as your users."
            )
        self._allowed_hosts = None if hosts is None else {host.lower() for host in hosts}

    def check_host(self, headers: Headers) -> None:
        """Raise `ForbiddenError` unless the Host header is allowed.

        Without this check, a site that resolves its own name to this server's address could use a
        gateway that has no auth.
        """
        if self._allowed_hosts is None:
            return
        if _parse_host_name(headers.get("host", "")) not in self._allowed_hosts:
            raise ForbiddenError("This Host is not allowed. List it in hosts=.")

    def check_origin(self, headers: Headers) -> None:
        """Raise `ForbiddenError` if the request comes from a page whose origin is not allowed."""
        origin = headers.get("origin", "").lower()
        if origin and origin not in self.allowed_origins and not _is_same_origin(origin, headers):
            raise ForbiddenError("This Origin is not allowed. List it in origins=.")


def _parse_host_name(host_header: str) -> str:
    """Return the lowercase host name, without the port or the brackets of an IPv6 address."""
    host = host_header.lower()
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return host.partition(":")[0]


def _is_same_origin(origin: str, headers: Headers) -> bool:
    # Sec-Fetch-Site is preferred because it is correct behind a proxy that rewrites Host.
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site == "same-origin"
    return "host" in headers and origin.partition("://")[2] == headers["host"].lower()


def _is_valid_origin(text: str) -> bool:
    parts = urlsplit(text)
    return bool(parts.netloc) and text == f"{parts.scheme}://{parts.netloc}" and "*" not in text
