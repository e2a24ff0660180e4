"""Reads an exception: may it pass, may the call have taken effect, and how long to wait?

Exceptions are known by their attributes and class names, so that no client library is imported.
"""

from __future__ import annotations

import errno
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from guardbus import Fail

_BROKEN_LINKS = frozenset(
    {"ConnectionError", "gaierror", "IncompleteRead", "SSLEOFError"}  # the standard library
    | {"IncompleteReadError", "BrokenResourceError"}  # asyncio, anyio
    | {"NetworkError", "RemoteProtocolError", "ProxyError"}  # httpx, httpx2
    | {"ChunkedEncodingError", "ClientConnectionError", "ClientPayloadError"}  # requests, aiohttp
    | {"APIConnectionError", "ServiceRequestError", "ServiceResponseError"}  # provider SDKs
)
_TIMEOUT_ENDINGS = ("Timeout", "TimeoutError", "TimeoutException")
_UNREACHABLE = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)

# Clients report these as connection errors, but they are faults of the set-up.
_MISCONFIGURED = frozenset(
    {"SSLCertVerificationError", "UnsupportedProtocol", "LocalProtocolError"}
)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    transient: bool
    #: Whether the other side may have acted on the call.
    uncertain: bool = False
    #: The seconds that the server asked us to wait.
    retry_after: float | None = None
    #: The requests behind this failure, counting those that a provider's SDK repeated by itself.
    requests: int = 1


def diagnose(error: BaseException) -> Diagnosis:
    chain = list(_unwrapped(error))
    groups = [each for each in chain if isinstance(each, BaseExceptionGroup)]
    members = [diagnose(member) for member in groups[0].exceptions] if groups else []
    marks = [_attribute(each, "transient") for each in chain]
    marked = next((mark for mark in marks if isinstance(mark, bool)), None)
    if members:
        transient = all(member.transient for member in members)
        uncertain = any(member.uncertain for member in members)
    else:
        transient, uncertain = _by_kind(chain)
    waits = [*map(_retry_after, chain), *(member.retry_after for member in members)]
    return Diagnosis(
        transient=transient if marked is None else marked,
        uncertain=uncertain and not isinstance(error, Fail),
        retry_after=max((wait for wait in waits if wait is not None), default=None),
        requests=max([*map(_requests, chain), *(member.requests for member in members)]),
    )


def _unwrapped(error: BaseException | None) -> Iterator[BaseException]:
    """`error` and what it wraps on purpose. `__context__` may be mere coincidence."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        inner = (error.exception if isinstance(error, Fail) else None, error.__cause__, *error.args)
        error = next((each for each in inner if isinstance(each, BaseException)), None)


def _by_kind(chain: list[BaseException]) -> tuple[bool, bool]:
    """Transient and uncertain, by the outermost exception that says anything."""
    if any(type(error).__name__ in _MISCONFIGURED for error in chain):
        return False, False
    for error in chain:
        if (status := _status(error)) is not None:
            passing = status in (408, 429) or status >= 500
            return passing and not _said_to_last(error), status == 408 or status >= 500
        if _is_broken_link(error):
            return True, True
    return False, False


def _is_broken_link(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in _UNREACHABLE:
        return True
    names = (kind.__name__ for kind in type(error).__mro__)
    return any(name in _BROKEN_LINKS or name.endswith(_TIMEOUT_ENDINGS) for name in names)


def _status(error: BaseException) -> int | None:
    response = _attribute(error, "response")
    places = [(error, "status_code"), (response, "status_code"), (error, "status"), (error, "code")]
    statuses = (_attribute(owner, name) for owner, name in places)
    return next((each for each in statuses if isinstance(each, int) and 400 <= each < 600), None)


def _said_to_last(error: BaseException) -> bool:
    out_of_credit = _attribute(error, "code") == "insufficient_quota"  # which comes as a 429
    return out_of_credit or _response_header(error, "x-should-retry") == "false"


def _retry_after(error: BaseException) -> float | None:
    header = _response_header(error, "retry-after")
    milliseconds = _number(_response_header(error, "retry-after-ms"))
    waits = (
        None if milliseconds is None else milliseconds / 1000,
        _number(header),
        _seconds_until(header),
        _number(_attribute(error, "retry_after")),
    )
    return next((wait for wait in waits if wait is not None), None)


def _seconds_until(date: str | None) -> float | None:
    if date is None:
        return None
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return max(0.0, mktime_tz(parsed) - time.time())
    return None


def _requests(error: BaseException) -> int:
    # The OpenAI and Anthropic SDKs number their own retries in this header.
    repeats = _number(_header(_attribute(error, "request"), "x-stainless-retry-count"))
    return 1 + int(repeats or 0)


def _response_header(error: BaseException, name: str) -> str | None:
    return _header(_attribute(error, "response"), name) or _header(error, name)


def _header(owner: object, name: str) -> str | None:
    headers = _attribute(owner, "headers")
    if not (isinstance(headers, Mapping) or hasattr(headers, "get_all")):  # or urllib's
        return None
    return next((str(value) for key, value in headers.items() if str(key).lower() == name), None)


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (number := float(value)) < math.inf:
            return number
    return None


def _attribute(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name, None)
    except Exception:  # such as httpx's `request`, which raises while it is unset
        return None
