"""Tries a real account with one harmless event, to see whether its replies fit what we assume."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import anyio

from ._client import Client, Event
from ._environment import EnvFile, settings_from_env
from ._errors import ServiceError
from ._http import Endpoint
from ._reply import BLOCK_WORDS, Reply, Side
from ._transport import Transport

_QUESTION = "What is the capital of France?"
_ANSWER = "The capital of France is Paris."
_READ = ("event_id", "event_result", "input_signal_result", "output_signal_result")

Fit = Literal["ok", "note", "differs"]


@dataclass(frozen=True, slots=True)
class Finding:
    """Whether one field of a reply is as the guard expects. If it "differs", the check fails."""

    step: Literal["open", "close"]
    field: str
    fit: Fit
    detail: str


async def probe(*, env_file: EnvFile, timeout: float) -> list[Finding]:
    """Open and close one `user_agt` event, configured as `Aiceberg.from_env` would be."""
    settings = settings_from_env(env_file)
    client = Client(settings, Transport(Endpoint(settings, None), max_bytes=10_000))
    event = Event("user_agt", _QUESTION, f"guardbus-check-{uuid.uuid4().hex}", "guardbus-check")
    findings: list[Finding] = []
    steps: tuple[Literal["open", "close"], ...] = ("open", "close")
    for step in steps:
        started = anyio.current_time()
        try:
            with anyio.fail_after(timeout):
                if step == "open":
                    reply = await client.open(event, timeout)
                else:
                    reply = await client.close(event, _ANSWER, timeout)
        except (ServiceError, TimeoutError) as error:
            detail = str(error) or f"No answer within {timeout:g} s."
            return [*findings, Finding(step, "connection", "differs", detail)]
        seconds = anyio.current_time() - started
        side: Side = "input" if step == "open" else "output"
        findings += [Finding(step, *row) for row in _compare(reply, side, seconds)]
        if not reply.accepted or reply.body is None:
            break
    return findings


def _compare(reply: Reply, side: Side, seconds: float) -> Iterator[tuple[str, Fit, str]]:
    if not reply.accepted:
        yield "status", "differs", str(reply.fault())
        return
    yield "status", "ok", f"HTTP {reply.status} after {seconds * 1000:.0f} ms"
    if reply.body is None:
        yield "body", "differs", str(reply.fault())
        return
    if reply.reports_error:
        yield "body", "differs", "reports an error beside its HTTP 2xx, so every check would fail"
    else:
        yield "body", "ok", "a JSON object"
    yield "event_id", *_event_id(reply, side)
    yield "event_result", *_event_result(reply)
    yield f"{side}_signal_result", *_signal(reply, side)
    if others := sorted(set(reply.body) - set(_READ)):
        yield "other fields", "note", f"ignored: {', '.join(map(_show, others))}"


def _event_id(reply: Reply, side: Side) -> tuple[Fit, str]:
    if reply.event_id:
        return "ok", "a string"
    if side == "output":
        return "ok", "absent, and not needed here"
    return "note", "absent or not a string, so each output will go as a new event, with its input"


def _event_result(reply: Reply) -> tuple[Fit, str]:
    word = reply.word("event_result")
    if word == "passed":
        return "ok", "passed"
    if word in ("flagged", "modified", *BLOCK_WORDS):
        return "note", f"{word}: a known word, but the text was harmless, so review the profile"
    found = "absent or not a string" if word is None else _show(word)
    return "differs", f"{found}; expected passed, flagged, blocked or rejected"


def _signal(reply: Reply, side: Side) -> tuple[Fit, str]:
    word = reply.word(f"{side}_signal_result")
    if word is None:
        return "ok", "absent or null, which is allowed"
    if word == "none":
        return "ok", "none"
    if word in ("modify", "block"):
        return "note", f"{word}: a known word, but the text was harmless, so review the profile"
    return "differs", f"{_show(word)} would be ignored; expected none, modify or block"


def _show(word: str) -> str:
    """A word from the service, made safe for a terminal."""
    return ascii(word[:40])
