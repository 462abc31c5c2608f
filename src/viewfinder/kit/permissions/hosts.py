"""Matches hosts against rules: exactly to allow, and broadly to deny or ask."""

import contextlib
import ipaddress
import re
from fnmatch import fnmatchcase

_HOST_PATTERN = re.compile(r"(?![.-])([\w*?.-]|\[!?[\w-]+\])+(:[\d*]+)?")
_IPV6_PATTERN = re.compile(r"\[?[\da-fA-F*]*:[\da-fA-F*]*:[\da-fA-F*:.]*(\](:\d+)?)?")
_AUTHORITY_PATTERN = re.compile(r"(?:[\w+]+://)?(?:[^/?#]*@)?([^/?#]*)")
_PORT_PATTERN = re.compile(r"([^:]*|\[.*\]):([\d*]+)")


def is_host_pattern(pattern: str) -> bool:
    """Whether `pattern` is one host name or IP address, with optional wildcards and a port."""
    return bool(_HOST_PATTERN.fullmatch(pattern) or _IPV6_PATTERN.fullmatch(pattern))


def is_same_host(target: str, pattern: str) -> bool:
    """Whether `target` matches `pattern`, ignoring case and a final dot."""
    return fnmatchcase(target.lower().rstrip("."), pattern.lower().rstrip("."))


def is_within_host(target: str, pattern: str) -> bool:
    """Whether `target` is, or is a subdomain of, a host that `pattern` matches, in any spelling.

    A port counts only if both have one.
    """
    authority = _AUTHORITY_PATTERN.match(target.strip())
    host, port = _split_port(authority[1] if authority else target)
    host_pattern, port_pattern = _split_port(pattern)
    if port and port_pattern and not fnmatchcase(port, port_pattern):
        return False
    return fnmatchcase(host, host_pattern) or fnmatchcase(host, f"*.{host_pattern}")


def _split_port(authority: str) -> tuple[str, str | None]:
    """Return the canonical form of the host in `authority`, and its port."""
    match = _PORT_PATTERN.fullmatch(authority)
    host, port = (match[1], match[2]) if match else (authority, None)
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(host.strip("[]"))), port
    with contextlib.suppress(UnicodeError):
        host = host.encode("idna").decode()
    return host.lower().rstrip("."), port
