"""Delivers a submission to its form's destination: a function or a URL."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

import msgspec
lazy import aiohttp

from viewfinder import ToolError, call_function, to_json
from viewfinder.kit.page.forms import Submission

_POST_TIMEOUT = 20
_PROXY_FAILURE_STATUSES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
"""A proxy lost its connection to the destination, which may have received the request."""
_REDIRECT_AFTER_POST_STATUSES = (HTTPStatus.FOUND, HTTPStatus.SEE_OTHER)
"""The destination accepted the request, and redirects to a result page."""


async def deliver_submission(
    submission: Submission,
    destination: Callable[[Submission], Any] | str,
    headers: Mapping[str, str],
) -> Any:
    """Call the function `destination`, or POST to that URL with `headers`.

    Returns:
        The function's result as JSON, or None for a URL.

    Raises:
        ToolError: The submission was refused or never sent. After any other exception, the
            destination may have received it.
    """
    if isinstance(destination, str):
        await _post_submission(submission, destination, headers)
        return None
    return to_json(await call_function(destination, submission))


async def _post_submission(submission: Submission, url: str, headers: Mapping[str, str]) -> None:
    # The URL and the response body may hold secrets, so no error message includes them.
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_POST_TIMEOUT)) as session,
            session.post(
                url,
                data=msgspec.json.encode(submission.values),
                headers={"content-type": "application/json", **headers},
                allow_redirects=False,
            ) as response,
        ):
            status = response.status
    except aiohttp.ClientConnectorError, aiohttp.InvalidURL:
        raise ToolError("The form's destination could not be reached. Try again.") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ConnectionError(f"The POST request failed with {type(error).__name__}.") from None
    if status in _PROXY_FAILURE_STATUSES:
        raise ConnectionError(f"The destination's proxy responded with status {status}.")
    if status >= HTTPStatus.MULTIPLE_CHOICES and status not in _REDIRECT_AFTER_POST_STATUSES:
        raise ToolError(f"The form was refused with status {status}.")
