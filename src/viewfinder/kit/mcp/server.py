"""The settings of one MCP server, and redaction of the secrets among them."""

import functools
import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

from viewfinder import UsageError

type NameValuePairs = tuple[tuple[str, str], ...]
"""The items of a mapping, in a form that is hashable and allows repeated names."""

_HTTP_URL_PATTERN = re.compile(r"https?://([^/[\]]+|\[[\w:]+\](:\d+)?)(/|$)", re.IGNORECASE)
_SECRET_NAME_PATTERN = re.compile(
    r"secret|passw|(key|token|auth|authorization|credentials?|cookie|[_-](pat|pass|pwd))$",
    re.IGNORECASE,
)
_URL_PASSWORD_PATTERN = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_MIN_SECRET_LENGTH = 8


@dataclass(frozen=True, repr=False, kw_only=True)
class ServerConfig:
    """How to connect to one server. Equal configurations share a connection.

    Raises:
        UsageError: There is neither a command nor an HTTP URL, or a header value is invalid.
    """

    name: str = ""
    command: tuple[str, ...] = ()
    env: NameValuePairs = ()
    cwd: str | None = None
    url: str = ""
    headers: NameValuePairs = ()
    uses_sse: bool = False
    variables: NameValuePairs = ()
    """The environment variables that were substituted for `${NAME}` in a configuration."""

    def __post_init__(self) -> None:
        subject = f"The MCP server {self.name!r}" if self.name else "An MCP server"
        if not self.command and not _HTTP_URL_PATTERN.match(self.url):
            raise UsageError(f"{subject} needs a command, or a URL that starts with http(s)://.")
        for name, value in self.headers:
            if not (value.isascii() and value.isprintable()):
                raise UsageError(f"{subject} has a header, {name}, that is not one line of ASCII.")

    def __str__(self) -> str:
        """Return a subject for error messages, which contains no secret."""
        program = os.path.basename(self.command[0]) if self.command else None
        return f"The MCP server {self.name or program or urlsplit(self.url).hostname!r}"

    def redact_secrets(self, text: str) -> str:
        """Return `text` without URL passwords, or the values whose names suggest a secret."""
        return _redact_values(text, self._secrets)

    def redact_all_values(self, text: str) -> str:
        """Return an error's `text` without the URL or any value that the server was given."""
        value_lines = [line for _, value in self._named_values for line in value.splitlines()]
        return _redact_values(text, [*self._secrets, *value_lines, self.url])

    @functools.cached_property
    def _named_values(self) -> NameValuePairs:
        """The variables, headers, command-line options and query parameters."""
        assignments = [word.partition("=") for word in self.command if "=" in word]
        joined_options = [(name, value) for name, _, value in assignments]
        separate_options = [
            (name, value)
            for name, value in itertools.pairwise(self.command)
            if name.startswith("--")
        ]
        query = parse_qsl(urlsplit(self.url).query)
        return (
            *self.env,
            *self.headers,
            *self.variables,
            *joined_options,
            *separate_options,
            *query,
        )

    @functools.cached_property
    def _secrets(self) -> list[str]:
        values = [value for name, value in self._named_values if _SECRET_NAME_PATTERN.search(name)]
        tokens = [value.partition(" ")[2] for value in values]  # As in "Bearer TOKEN".
        texts = [self.url, *self.command, *(value for _, value in self._named_values)]
        passwords = _URL_PASSWORD_PATTERN.findall(" ".join(texts))
        return [*values, *tokens, *passwords, *map(unquote, passwords)]


def _redact_values(text: str, values: Iterable[str]) -> str:
    # Longest first, so that a value that contains another is redacted whole.
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _MIN_SECRET_LENGTH:
            text = text.replace(value, "[redacted]")
    return text
