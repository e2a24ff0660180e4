"""Where client libraries and frameworks keep the facts of a failure.

Exceptions are known by their attributes and class names, so that no client library is imported.
"""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from guardbus._types.tool_returns import Fail

# Of an error event in a Responses stream, LangChain and the Agents SDK keep only a message.
_CODE_IN_MESSAGE = r"^(\w+): |\bcode='?(\w+)"
_KEEP_ONLY_A_MESSAGE = ("ValueError", "ModelBehaviorError")


def unwrapped(error: BaseException | None) -> Iterator[BaseException]:
    """`error` and the exceptions that it wraps. `__context__` is skipped: it may be unrelated."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        inner = (
            error.exception if isinstance(error, Fail) else None,
            error.__cause__,
            field(error, "inner_exception"),  # azure-core
            field(error, "kwargs", "error"),  # botocore
            *error.args,
        )
        error = next((each for each in inner if isinstance(each, BaseException)), None)


def http_status(error: BaseException) -> int | None:
    """The status of the response. For an error inside a stream it is 200, or None."""
    places = [
        ("status_code",),
        ("response", "status_code"),
        ("response", "status"),
        ("response", "ResponseMetadata", "HTTPStatusCode"),
        ("status",),
    ]
    if field(error, "response") is None:  # Beside a stream, google-genai's `code` is the event's.
        places.append(("code",))
    statuses = (field(error, *place) for place in places)
    found = (int(each) for each in statuses if isinstance(each, int) and 100 <= each < 600)
    return next(found, None)


def codes(error: BaseException) -> list[int | str]:
    """What the provider called the failure, such as "overloaded_error" or 503."""
    body = _body(error)
    found = [field(body, "code"), field(body, "type"), field(error, "response", "Error", "Code")]
    found.append(getattr(error, "__dict__", {}).get("code"))  # aiohttp's property would warn.
    if type(error).__name__ in _KEEP_ONLY_A_MESSAGE and isinstance(field(error, "args", 0), str):
        named = re.search(_CODE_IN_MESSAGE, error.args[0])
        found.append(named and (named[1] or named[2]))
    return [code for code in found if isinstance(code, int | str)]


def wait(error: BaseException) -> float | None:
    """The seconds that the server asked for."""
    header = response_header(error, "retry-after")
    in_milliseconds = ("retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after")
    precise = (_number(response_header(error, name)) for name in in_milliseconds)
    details = field(_body(error), "details")  # Google's RetryInfo is one of them.
    delays = [field(each, "retryDelay") for each in details] if isinstance(details, list) else []
    waits = (
        *(milliseconds / 1000 for milliseconds in precise if milliseconds is not None),
        _number(header),
        _seconds_until(header),
        *(_number(str(delay).removesuffix("s")) for delay in delays),
        _number(field(error, "retry_after")),
    )
    return next((each for each in waits if each is not None), None)


def requests(error: BaseException) -> int:
    """The requests behind the failure, where the client numbers its own repeats."""
    stainless = _header(field(error, "request", "headers"), "x-stainless-retry-count")
    botocore = field(error, "response", "ResponseMetadata", "RetryAttempts")
    return 1 + int(_number(stainless or botocore) or 0)


def response_header(error: BaseException, name: str) -> str | None:
    places = (
        ("response", "headers"),
        ("response", "ResponseMetadata", "HTTPHeaders"),
        ("headers",),
    )
    return next(filter(None, (_header(field(error, *place), name) for place in places)), None)


def field(owner: object, *path: str | int) -> Any:
    """Follow attributes, keys and indexes. None if one is missing."""
    try:
        for step in path:
            if isinstance(step, int) or isinstance(owner, Mapping):
                owner = owner[step]  # type: ignore[index]
            else:
                owner = getattr(owner, step, None)
            if owner is None:
                break
    except Exception:  # httpx's `request`, for one, raises while it is unset.
        return None
    return owner


def _body(error: BaseException) -> object:
    """The error object in the provider's answer, without the list or the key round it."""
    body = field(error, "body") or field(error, "details")
    if body is None and type(error) is ValueError:  # LangChain, for an error in a 200.
        body = field(error, "args", 0)
    if isinstance(body, list):
        body = field(body, 0)
    inner = field(body, "error")
    return inner if isinstance(inner, Mapping) else body


def _header(headers: Any, name: str) -> str | None:
    if not (isinstance(headers, Mapping) or hasattr(headers, "get_all")):  # or urllib's
        return None
    return next((str(value) for key, value in headers.items() if str(key).lower() == name), None)


def _seconds_until(date: str | None) -> float | None:
    if date is None:
        return None
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return max(0.0, mktime_tz(parsed) - time.time())
    return None


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (number := float(value)) < math.inf:
            return number
    return None
