"""A model's base URL and API key, from its arguments or the environment."""

import os
from functools import cached_property

from viewfinder.models.providers import PROVIDERS, detect_provider, resolve_base_url
from viewfinder.records.errors import ModelError


class Credentials:
    """Reads the environment on first use, so a model can be created before its key is set."""

    def __init__(self, provider: str | None, base_url: str | None, api_key: str | None) -> None:
        self.explicit_base_url = base_url
        self.explicit_api_key = api_key
        self._provider = provider or ""
        # A key from the environment is sent only to its own provider, never to an unknown server.
        self._key_variables: tuple[str, ...] = ()
        if provider and api_key is None:
            self._key_variables = PROVIDERS[provider].key_variables

    @cached_property
    def base_url(self) -> str:
        """The base URL, without a trailing slash."""
        return (self.explicit_base_url or resolve_base_url(self._provider)).rstrip("/")

    @cached_property
    def is_hosted(self) -> bool:
        """Whether `base_url` is the provider's hosted service rather than the user's server."""
        if not (self._provider and PROVIDERS[self._provider].is_hosted):
            return False
        try:
            return detect_provider(self.base_url) == self._provider
        except ModelError:  # No base URL is configured.
            return False

    @property
    def api_key(self) -> str:
        """The API key without surrounding whitespace, or "" if there is none."""
        candidates = [self.explicit_api_key, *map(os.environ.get, self._key_variables)]
        return next(filter(None, candidates), "").strip()

    @property
    def api_key_hint(self) -> str:
        """A sentence for error messages that says how to provide the key."""
        if self._key_variables:
            return f"Set {' or '.join(self._key_variables)}, or pass api_key=."
        return "Pass a valid api_key=."

    def check_api_key(self) -> None:
        """Raise `ModelError` if a required key is missing, or the key is not a valid header."""
        api_key = self.api_key
        if not api_key and self.is_hosted:
            raise ModelError(f"There is no API key. {self.api_key_hint}", kind="auth")
        if not (api_key.isascii() and api_key.isprintable()):
            raise ModelError(
                f"The API key contains characters other than printable ASCII. {self.api_key_hint}",
                kind="auth",
            )
