"""Interprets a failed call's exception: was the call billed, and may a retry succeed?"""

from __future__ import annotations

import errno
from dataclasses import dataclass, replace

from guardbus._types import error_facts as facts
from guardbus._types.tool_returns import Fail

_BROKEN_LINKS = frozenset(
    {"ConnectionError", "gaierror", "IncompleteRead", "SSLEOFError"}  # the standard library
    | {"IncompleteReadError", "BrokenResourceError"}  # asyncio, anyio
    | {"NetworkError", "RemoteProtocolError", "ProxyError"}  # httpx, httpx2
    | {"ChunkedEncodingError", "ClientConnectionError", "ClientPayloadError"}  # requests, aiohttp
    | {"APIConnectionError", "ServiceRequestError", "ServiceResponseError"}  # provider SDKs
    | {"ConnectionClosedError", "ResponseStreamingError"}  # botocore
)
_TIMEOUT_ENDINGS = ("Timeout", "TimeoutError", "TimeoutException")
_UNREACHABLE = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)
_NEVER_SENT = frozenset(
    {"ConnectionRefusedError", "gaierror"}  # the standard library
    | {"ConnectError", "ConnectTimeout", "PoolTimeout"}  # httpx, httpx2, requests
    | {"ConnectTimeoutError", "EndpointConnectionError"}  # urllib3, botocore
    | {"ClientConnectorError", "ConnectionTimeoutError"}  # aiohttp
)

# Faults of the set-up, though clients report the first three as connection errors.
_MISCONFIGURED = frozenset(
    {"SSLCertVerificationError", "UnsupportedProtocol", "LocalProtocolError"}
    | {"NoCredentialsError", "ParamValidationError"}  # botocore
)

# Answers from a gateway that gave up waiting, while the model may have carried on.
_GAVE_UP = (408, 499, 502, 504, 520, 522, 524)

# A stream has begun with a 200, so an error inside it has only a code. These are lowercased.
_CODES_BY_STATUS = {
    400: "invalid_request_error invalid_prompt context_length_exceeded validationexception",
    408: "modeltimeoutexception",
    429: """rate_limit_exceeded rate_limit_error too_many_requests insufficient_quota
        throttling throttlingexception throttledexception toomanyrequestsexception
        requestlimitexceeded provisionedthroughputexceededexception""",
    500: "server_error api_error internalserverexception modelstreamerrorexception",
    503: """server_is_overloaded server_overloaded slow_down service_unavailable_error
        serviceunavailableexception""",
    504: "timeout_error",
    529: "overloaded_error",
}
_STATUS_OF = {code: status for status, codes in _CODES_BY_STATUS.items() for code in codes.split()}


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnosis:
    """What `diagnose` found out about an exception. It holds none of the exception's text.

    :ivar status: The HTTP status, 400 or more, if there is one. For an error inside a stream, it is
        the status that corresponds to the error's code.
    :ivar transient: Whether the same request may succeed later.
    :ivar refused: Whether the request was rejected or never sent, so that a provider does not bill
        it.
    :ivar uncertain: Whether a request with a side effect may have taken effect.
    :ivar retry_after: How many seconds the server asked the client to wait, if it did.
    :ivar requests: How many requests were made, including the client's own retries.
    """

    status: int | None = None
    transient: bool = False
    refused: bool = False
    uncertain: bool = False
    retry_after: float | None = None
    requests: int = 1


def diagnose(error: BaseException) -> Diagnosis:
    """Find out what the exception of a failed model call or tool call means.

    :param error: An exception from a provider's SDK or an HTTP client, or a framework's wrapper
        around such an exception.
    :return: The findings. An exception that is not recognised gives a `Diagnosis` with its
        defaults.
    :raises TypeError: If `error` is not an exception.
    """
    if not isinstance(error, BaseException):
        raise TypeError("diagnose() takes an exception. Check first that result.error is set.")
    chain = list(facts.unwrapped(error))
    found = _by_kind(chain)
    marks = (facts.field(each, "transient") for each in chain)
    waits = [wait for wait in (*map(facts.wait, chain), found.retry_after) if wait is not None]
    return replace(
        found,
        transient=next((mark for mark in marks if isinstance(mark, bool)), found.transient),
        uncertain=found.uncertain and not isinstance(error, Fail),
        retry_after=max(waits, default=None),
        requests=max(found.requests, *map(facts.requests, chain)),
    )


def _by_kind(chain: list[BaseException]) -> Diagnosis:
    """Diagnose by the outermost exception that is recognised."""
    if any(_names(error) & _MISCONFIGURED for error in chain):
        return Diagnosis(refused=True)
    for position, error in enumerate(chain):
        if isinstance(error, BaseExceptionGroup):
            return _together([diagnose(member) for member in error.exceptions])
        if answered := _by_answer(error):
            return answered
        if _is_broken_link(error):
            never_sent = any(_names(inner) & _NEVER_SENT for inner in chain[position:])
            return Diagnosis(transient=True, refused=never_sent, uncertain=True)
    passing = any(facts.field(error, "is_retryable") is True for error in chain)  # LangChain's
    return Diagnosis(transient=passing, uncertain=passing)


def _by_answer(error: BaseException) -> Diagnosis | None:
    codes = facts.codes(error)
    named = next(filter(None, map(_status_of, codes)), None)
    http = facts.http_status(error) or 0
    status = http if http >= 400 else named
    if status is None:
        return None
    uncertain = status == 408 or status >= 500
    passing = uncertain or 429 in (status, named)  # Many AWS services throttle with a 400.
    lasting = (
        "insufficient_quota" in codes or facts.response_header(error, "x-should-retry") == "false"
    )
    return Diagnosis(
        status=status,
        transient=passing and not lasting,
        # An error inside a stream does not say how much of the reply came before it.
        refused=http >= 400 and status not in _GAVE_UP,
        uncertain=uncertain,
    )


def _status_of(code: int | str) -> int | None:
    if isinstance(code, str):
        return _STATUS_OF.get(code.lower())
    return int(code) if 400 <= code < 600 else None


def _together(members: list[Diagnosis]) -> Diagnosis:
    statuses = {member.status for member in members}
    waits = [member.retry_after for member in members if member.retry_after is not None]
    return Diagnosis(
        status=statuses.pop() if len(statuses) == 1 else None,
        transient=all(member.transient for member in members),
        refused=all(member.refused for member in members),
        uncertain=any(member.uncertain for member in members),
        retry_after=max(waits, default=None),
        requests=max(member.requests for member in members),
    )


def _is_broken_link(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in _UNREACHABLE:
        return True
    return any(name in _BROKEN_LINKS or name.endswith(_TIMEOUT_ENDINGS) for name in _names(error))


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}
