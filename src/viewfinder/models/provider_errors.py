"""Conversion of providers' error responses to `ModelError`."""

import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from viewfinder.records.content import Json
from viewfinder.records.errors import ModelError, ModelErrorKind
from viewfinder.records.text import replace_surrogates

_MAX_MESSAGE_LENGTH = 2000
_OVERFLOW_PATTERN = re.compile(
    r"prompt is too long|input is too long|request_too_large|context_length_exceeded"
    r"|exceeds? (the )?(\w+ )?context (window|size|limit|length)|maximum (context|prompt) length"
    r"|input token count.{0,40}exceeds the maximum|reduce the length of the messages"
    r"|exceed_context_size|longer than the maximum model length|ContextWindowExceeded",
    re.IGNORECASE,
)
_QUOTA_PATTERN = re.compile(
    r"insufficient_quota|credit balance is too low|billing_error", re.IGNORECASE
)
_INVALID_KEY_PATTERN = re.compile(r"API_KEY_INVALID|invalid_api_key")
_RETRY_DELAY_PATTERN = re.compile(r'"retryDelay": "([0-9]+(?:\.[0-9]+)?)s"')

_KINDS_BY_STATUS: frozendict[int, ModelErrorKind] = frozendict(
    {
        401: "auth",
        402: "quota",
        403: "auth",
        404: "not_found",
        408: "timeout",
        409: "server",
        413: "overflow",
        429: "rate_limit",
    }
)
_STATUSES_BY_ERROR_TYPE = frozendict(
    rate_limit=429, overloaded=529, authentication=401, permission=403, not_found=404, invalid=400
)
_SHOULD_RETRY_VALUES = frozendict(true=True, false=False)


def parse_provider_error(
    payload: object, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ModelError:
    """Return the `ModelError` for an error in any provider's format.

    Args:
        payload: The decoded JSON or the text of the error.
        status: The HTTP status, or None for an error inside a stream.
        headers: The response headers, which may say whether and when to retry.
    """
    headers = headers or {}
    error = _unwrap_error(payload)
    fields: Json = error if isinstance(error, dict) else {"message": error}
    error_json = json.dumps(error, ensure_ascii=False)
    message = _format_message(fields, default=error_json if error else "")
    effective_status = status or _infer_status(fields)
    kind = _classify_error(effective_status, error_json)
    retryable = _SHOULD_RETRY_VALUES.get(headers.get("x-should-retry", ""))
    if kind in ("quota", "overflow"):
        retryable = False
    return ModelError(
        f"HTTP {status}: {message}" if status else message,
        kind=kind,
        status=effective_status,
        retry_after=_parse_retry_after(headers, error_json),
        retryable=retryable,
    )


def _unwrap_error(payload: object) -> object:
    """Return the error inside the optional array and `{"error": ...}` envelopes."""
    error = payload[0] if isinstance(payload, list) and payload else payload
    if isinstance(error, dict):
        return error.get("error") or error
    return error


def _format_message(fields: Json, default: str) -> str:
    """Return the error's message as one line of bounded length."""
    message = str(fields.get("message") or fields.get("detail") or default)
    metadata = fields.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        message += f": {metadata['raw']}"  # OpenRouter's own message omits the upstream cause.
    message = replace_surrogates(message[:_MAX_MESSAGE_LENGTH])
    return " ".join(message.split()) or "No reason was given."


def _infer_status(fields: Json) -> int:
    """Return the HTTP status that the code or the type of an error inside a stream implies."""
    for code in map(str, (fields.get("status_code"), fields.get("code"))):
        if re.fullmatch("[45][0-9][0-9]", code):
            return int(code)
    type_and_code = f"{fields.get('type')} {fields.get('code')}"
    for error_type, status in _STATUSES_BY_ERROR_TYPE.items():
        if error_type in type_and_code:
            return status
    return 500


def _classify_error(status: int, error_json: str) -> ModelErrorKind:
    """Return the error's kind. Known phrases in `error_json` take precedence over `status`."""
    if _QUOTA_PATTERN.search(error_json):
        return "quota"
    if "model_not_found" in error_json:
        return "not_found"
    if "input is not supported" in error_json:  # llama.cpp returns 500 for unsupported media.
        return "invalid_request"
    if _INVALID_KEY_PATTERN.search(error_json):
        return "auth"
    kind = _KINDS_BY_STATUS.get(status, "server" if status >= 500 else "invalid_request")
    if kind != "rate_limit" and _OVERFLOW_PATTERN.search(error_json):
        return "overflow"
    return kind


def _parse_retry_after(headers: Mapping[str, str], error_json: str) -> float | None:
    """Return the seconds that the provider asks to wait, from the first source that is valid."""
    retry_after = headers.get("retry-after", "")
    retry_delay_match = _RETRY_DELAY_PATTERN.search(error_json)
    parsers: tuple[Callable[[], float], ...] = (
        lambda: float(headers.get("retry-after-ms", "")) / 1000,
        lambda: float(retry_after),
        lambda: parsedate_to_datetime(retry_after).timestamp() - time.time(),
        lambda: float(retry_delay_match[1] if retry_delay_match else ""),
    )
    for parse_seconds in parsers:
        with suppress(ValueError, OverflowError):
            seconds = parse_seconds()
            if math.isfinite(seconds):
                return max(seconds, 0)
    return None
