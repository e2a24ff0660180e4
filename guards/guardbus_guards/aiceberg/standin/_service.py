"""What the stand-in answers: validation, pairing, verdicts and faults. No I/O."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._options import EVENT_TYPES, Fault, NamedFault, Signals, check_option

Json = dict[str, Any]

_TOOL_KEYS = {"tool_name": str, "tool_args": dict, "tool_call_id": str}
_FIELD_TYPES = {
    **dict.fromkeys(("profile_id", "use_case_id", "event_type", "event_id", "session_id"), str),
    **dict.fromkeys(("input", "output", "instructions"), str),
    **dict.fromkeys(("forward_to_llm", "session_start", "session_end", "background"), bool),
    "metadata": dict,
}
_SESSION_LIFE = 24 * 3600
_CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"


@dataclass(slots=True)
class Event:
    """An event as the stand-in stored it. An event is open until it has an output.

    :ivar id: The `event_id` that the stand-in issued.
    :ivar type: The `event_type`, such as `"user_agt"`.
    :ivar input: The text that opened the event.
    :ivar session_id: The `session_id` of the opening request, if it had one.
    :ivar forward_to_llm: Whether a request would have let Aiceberg call a model itself.
    :ivar outputs: Each output that was sent for the event. A correct client sends exactly one.
    :ivar blocked: Whether the input or an output was blocked.
    """

    id: str
    type: str
    input: str
    session_id: str | None
    forward_to_llm: bool
    outputs: list[str] = field(default_factory=list)
    blocked: bool = False


@dataclass(frozen=True, slots=True)
class Answer:
    """An HTTP reply to write. A `bytes` body is sent as an HTML page."""

    status: int
    body: Json | bytes


class Refusal(Exception):
    def __init__(self, status: int, details: str) -> None:
        self.answer = Answer(status, {"error": "refused by the stand-in", "details": details})


@dataclass(kw_only=True, slots=True, eq=False, repr=False)
class Service:
    """The part of `StandIn` that decides each answer. `StandIn` documents the options."""

    api_key: str = "stand-in-key"

    # The policy: phrases, matched anywhere in the content, whatever their case.
    block: Sequence[str] = ()
    flag: Sequence[str] = ()
    modify: Sequence[str] = ()
    event_types: Sequence[str] = EVENT_TYPES  # those that the policy applies to

    # The ways in which the real service may differ.
    block_word: str = "blocked"
    signals: Signals = "present"
    open_without_id: bool = False
    close_without_id: bool = False
    close_needs_input: bool = False
    refuse_close_after_block: bool = False
    refuse_second_close: bool = False
    echo: bool = False
    extra: Mapping[str, object] = field(default_factory=dict)

    # Misbehaviour: `faults` is used up one request at a time, and then `fault` applies.
    fault: Fault | None = None
    faults: list[Fault | None] = field(default_factory=list)

    clock: Callable[[], float] = time.time

    requests: list[Json] = field(default_factory=list, init=False)
    _events: dict[str, Event] = field(default_factory=dict, init=False)
    _last_input: dict[str, float] = field(default_factory=dict, init=False)

    def __setattr__(self, name: str, value: object) -> None:
        check_option(name, value)
        object.__setattr__(self, name, value)

    @property
    def events(self) -> list[Event]:
        """Every stored event, in the order in which they were opened."""
        return list(self._events.values())

    def _answer(self, key: str | None, content_type: str, raw: bytes) -> Answer | NamedFault:
        """The reply to one POST, or "hang" or "drop" when there is to be none."""
        fault = self.faults.pop(0) if self.faults else self.fault
        try:
            request = _parse(raw)
            self.requests.append(request)
            if isinstance(fault, int):
                return Answer(fault, {"error": "a fault of the stand-in", **self.extra})
            if key != self.api_key:
                raise Refusal(401, "Authorization must be the bare API key")
            _validate(request, content_type)
            self._touch_session(request)
            reply = self._close(request) if "event_id" in request else self._open(request)
        except Refusal as refusal:
            return refusal.answer
        return _spoil({**reply, **self.extra}, fault)

    def _touch_session(self, request: Json) -> None:
        if (session := request.get("session_id")) is None:
            return
        now = self.clock()
        if now - self._last_input.get(session, now) >= _SESSION_LIFE:
            raise Refusal(400, "the session is closed after 24 hours without input")
        if "event_id" not in request:
            self._last_input[session] = now

    def _open(self, request: Json) -> Json:
        if not request.get("input"):
            raise Refusal(400, "input is required, except with output and event_id")
        event = Event(
            id=_ulid(self.clock()),
            type=request.get("event_type", "user_llm"),
            input=request["input"],
            session_id=request.get("session_id"),
            forward_to_llm=request.get("forward_to_llm", True),
            outputs=[request["output"]] if "output" in request else [],
        )
        if event.type == "agt_tool":
            _validate_tool_call(event.input)
        self._events[event.id] = event
        reply = self._judge(event, input=event.input, output=request.get("output", ""))
        return reply if self.open_without_id else {"event_id": event.id, **reply}

    def _close(self, request: Json) -> Json:
        event = self._events.get(request["event_id"])
        if event is None:
            raise Refusal(404, "unknown event_id")
        if not request.get("output"):
            raise Refusal(400, "output is required with event_id")
        if request.get("event_type", event.type) != event.type:
            raise Refusal(400, f"the event was opened as {event.type}")
        if self.close_needs_input and not request.get("input"):
            raise Refusal(400, "input is required")
        if self.refuse_close_after_block and event.blocked:
            raise Refusal(400, "the event was blocked")
        if self.refuse_second_close and event.outputs:
            raise Refusal(400, "the event already has an output")
        event.outputs.append(request["output"])
        event.forward_to_llm |= request.get("forward_to_llm", True)
        reply = self._judge(event, input="", output=request["output"])
        return reply if self.close_without_id else {"event_id": event.id, **reply}

    def _judge(self, event: Event, **contents: str) -> Json:
        reply: Json = {"reason": " ".join(contents.values())} if self.echo else {}
        if event.type not in self.event_types:
            contents = dict.fromkeys(contents, "")
        signals = {side: self._signal(text) for side, text in contents.items()}
        if "block" in signals.values():
            event.blocked = True
            reply["event_result"] = self.block_word
        elif "modify" in signals.values() or any(_has(t, self.flag) for t in contents.values()):
            reply["event_result"] = "flagged"
        else:
            reply["event_result"] = "passed"
        if self.signals != "absent":
            for side, signal in signals.items():
                reply[f"{side}_signal_result"] = signal if self.signals == "present" else None
        return reply

    def _signal(self, text: str) -> str:
        if _has(text, self.block):
            return "block"
        return "modify" if _has(text, self.modify) else "none"


def _has(text: str, phrases: Sequence[str]) -> bool:
    return any(phrase.casefold() in text.casefold() for phrase in phrases)


def _parse(raw: bytes | str, what: str = "the body") -> Json:
    def refuse_constant(name: str) -> None:
        raise ValueError(name)

    try:
        value = json.loads(raw, parse_constant=refuse_constant)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise Refusal(400, f"{what} must be a JSON object")
    return value


def _validate(request: Json, content_type: str) -> None:
    if content_type != "application/json":
        raise Refusal(400, "Content-Type must be application/json")
    for name, kind in _FIELD_TYPES.items():
        if name in request and not isinstance(request[name], kind):
            raise Refusal(400, f"{name} must be of type {kind.__name__}")
    if bool(request.get("profile_id")) == bool(request.get("use_case_id")):
        raise Refusal(400, "exactly one of profile_id and use_case_id is required")
    if request.get("use_case_id") and "event_type" not in request:
        raise Refusal(400, "event_type is required with use_case_id")
    if request.get("event_type", "user_llm") not in EVENT_TYPES:
        raise Refusal(400, f"event_type must be one of {', '.join(EVENT_TYPES)}")


def _validate_tool_call(text: str) -> None:
    call = _parse(text, "the text of an agt_tool event")
    for name, kind in _TOOL_KEYS.items():
        if not isinstance(call.get(name), kind):
            raise Refusal(400, f"an agt_tool event needs {name} of type {kind.__name__}")


def _spoil(reply: Json, fault: NamedFault | None) -> Answer | NamedFault:
    """Apply a fault that happens after the event has been stored."""
    match fault:
        case None:
            return Answer(200, reply)
        case "not_json":
            return Answer(200, b"<html><body>Please sign in</body></html>")
        case "error_body":
            return Answer(200, {**reply, "error": "a fault of the stand-in"})
        case "no_verdict":
            return Answer(200, {k: v for k, v in reply.items() if k != "event_result"})
        case "unknown_verdict":
            return Answer(200, {**reply, "event_result": "undecided"})
    return fault


def _ulid(now: float) -> str:
    number = int(now * 1000) << 80 | secrets.randbits(80)
    return "".join(_CROCKFORD[number >> shift & 31] for shift in range(125, -1, -5))
