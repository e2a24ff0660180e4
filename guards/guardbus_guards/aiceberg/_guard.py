"""The guard: each hook opens or closes one Aiceberg event."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Self, get_args

import anyio

from guardbus import (
    ConfigError,
    Deny,
    Flag,
    Gate,
    Guard,
    Input,
    Memory,
    ModelCall,
    ModelResult,
    Outcome,
    Output,
    Rewrite,
    Run,
    ToolCall,
    ToolResult,
    Verdict,
)

from . import _wording
from ._client import NO_CONTENT, Client, Event, EventType
from ._environment import EnvFile, settings_from_env
from ._errors import ServiceError
from ._history import Conversation, without_blocked_arguments
from ._http import Endpoint, HTTPClient
from ._pairing import RunEvents
from ._reply import Side
from ._segments import SegmentGate
from ._settings import Names, check_settings
from ._transport import Transport
from ._verdicts import Flagged, verdict_of

_EVENTS: tuple[EventType, ...] = get_args(EventType)
_MAX_BYTES = 4 * 2**20
_TIDY_SECONDS = 1.0

# A reply's text is the output of both of these, and each may have its own profile.
_REPLY_EVENTS: frozenset[EventType] = frozenset({"agt_llm", "user_agt"})
_EVENTS_OF_HOOK = {
    "gate": _REPLY_EVENTS,
    "on_input": {"user_agt"},
    "on_output": {"user_agt"},
    "on_memory": {"agt_mem"},
    "before_model": {"agt_llm"},
    "after_model": {"agt_llm"},
    "before_tool": {"agt_tool", "agt_agt"},
    "after_tool": {"agt_tool", "agt_agt"},
}


class Aiceberg(Guard):
    """A guard that sends an agent's traffic to Aiceberg, and enforces Aiceberg's verdicts.

    It checks the user's input, the history, each model call and tool call, their results and the
    final answer. It allows or denies, and never redacts. If Aiceberg gives no clear verdict, the
    guard fails. `Aiceberg.from_env()` reads the connection settings from the environment.

    :param url: The base URL that Aiceberg issued to you, or the full URL of the event endpoint.
    :param api_key: The API key, sent exactly as given. It is required unless `headers` has an
        `Authorization` entry.
    :param profile_id: The profile that judges every event. Give either this or `use_case_id`.
    :param use_case_id: The use case, which can give each event type its own profile.
    :param headers: More HTTP headers to send with each request.
    :param flagged: What to do when Aiceberg flags content without blocking it. `"deny"` denies
        the content, and `"flag"` allows it and records a flag.
    :param events: The event types to send. The default is all of `"user_agt"`, `"agt_llm"`,
        `"agt_tool"`, `"agt_mem"` and `"agt_agt"`.
    :param user_tag: The name of the tag to send as the user's id. Every run must then have that
        tag. By default, a `user_id` or `user` tag is sent if the run has one.
    :param client: Your own `AsyncClient` of httpx or httpx2, which you must close. By default the
        guard manages a pool of connections.
    :param max_bytes: The size of the largest request. A larger event makes the guard fail.
    :param incremental: Whether to check a streamed reply while it arrives, and show each part
        that has passed. This takes more requests. By default, a reply is shown only after all of
        it has been checked.
    :raises ConfigError: If a setting is missing, malformed or in conflict with another.
    """

    remote = True

    def __init__(
        self,
        *,
        url: str | None = None,
        api_key: str | None = None,
        profile_id: str | None = None,
        use_case_id: str | None = None,
        headers: Mapping[str, str] | None = None,
        flagged: Flagged = "deny",
        events: Collection[EventType] = _EVENTS,
        user_tag: str | None = None,
        client: HTTPClient | None = None,
        max_bytes: int = _MAX_BYTES,
        incremental: bool = False,
    ) -> None:
        settings = check_settings(
            Names(),
            url=url,
            api_key=api_key,
            profile_id=profile_id,
            use_case_id=use_case_id,
            headers=headers,
        )
        _check_options(flagged, user_tag, client, max_bytes, incremental)
        self._flagged = flagged
        self._incremental = incremental
        self._events = _checked_events(events)
        self._user_tag = user_tag
        self._endpoint = Endpoint(settings, client)
        self._client = Client(settings, Transport(self._endpoint, max_bytes))

    def describe_settings(self) -> Mapping[str, object]:
        return {"events": sorted(self._events), "flagged": self._flagged}

    @classmethod
    def from_env(
        cls,
        *,
        env_file: EnvFile = None,
        flagged: Flagged = "deny",
        events: Collection[EventType] = _EVENTS,
        user_tag: str | None = None,
        client: HTTPClient | None = None,
        max_bytes: int = _MAX_BYTES,
        incremental: bool = False,
    ) -> Self:
        """Make the guard with the URL, key and policy from environment variables.

        The variables are `AICEBERG_API_URL`, `AICEBERG_API_KEY`, and either `AICEBERG_PROFILE_ID`
        or `AICEBERG_USE_CASE_ID`. `DEFAULT_HEADERS` may hold more headers, as a JSON object.

        :param env_file: The file to read for variables that the environment lacks. The default is
            `.env` in the working directory, if it exists.
        :param flagged: As for `Aiceberg`.
        :param events: As for `Aiceberg`.
        :param user_tag: As for `Aiceberg`.
        :param client: As for `Aiceberg`.
        :param max_bytes: As for `Aiceberg`.
        :param incremental: As for `Aiceberg`.
        :return: The guard.
        :raises ConfigError: If the file cannot be read, or a setting is missing, malformed or in
            conflict with another.
        """
        settings = settings_from_env(env_file)
        return cls(
            url=settings.endpoint,
            profile_id=settings.selector.get("profile_id"),
            use_case_id=settings.selector.get("use_case_id"),
            headers=settings.headers,
            flagged=flagged,
            events=events,
            user_tag=user_tag,
            client=client,
            max_bytes=max_bytes,
            incremental=incremental,
        )

    def uses_hook(self, hook: str, /) -> bool:
        if hook == "on_start":
            return self._user_tag is not None
        if hook == "gate" and not self._incremental and type(self).gate is Aiceberg.gate:
            return False
        return hook == "on_end" or not self._events.isdisjoint(_EVENTS_OF_HOOK.get(hook, _EVENTS))

    def on_start(self, run: Run, /) -> None:
        if self._user_tag not in run.tags:
            raise ConfigError(
                f"Aiceberg(user_tag={self._user_tag!r}) needs that tag on every run. Tag the "
                "session or the run, or leave user_tag out."
            )

    async def on_input(self, event: Input, run: Run, /) -> Verdict:
        return await self._open_conversation(run, "user", "user_agt", event, _wording.of_input)

    async def on_output(self, event: Output, run: Run, /) -> Verdict:
        # Text beside tool calls gets a new event, since the user's event awaits the final answer.
        question = run.state.get(RunEvents).take("user") if event.final else None
        question = question or self._repeated_event(run, "user_agt")
        return await self._close_reply(run, question, _wording.of_output(event), event.text)

    async def on_memory(self, event: Memory, run: Run, /) -> Verdict:
        return await self._open_conversation(run, "memory", "agt_mem", event, _wording.of_memory)

    async def before_model(self, call: ModelCall, run: Run, /) -> Verdict:
        return await self._open_conversation(
            run, call.iteration, "agt_llm", call, _wording.of_model_call
        )

    async def after_model(self, result: ModelResult, run: Run, /) -> Verdict:
        event = run.state.get(RunEvents).take(result.call.iteration)
        event = event or self._event(run, "agt_llm", _wording.of_model_call(result.call))
        return await self._close_reply(run, event, _wording.of_model_result(result), result.text)

    def gate(self, run: Run, /) -> Gate:
        return SegmentGate(partial(self._segment_passes, run))

    async def before_tool(self, call: ToolCall, run: Run, /) -> Verdict:
        if (event_type := self._type_of(call)) is None:
            return None
        text = _wording.of_tool_call(call)
        return await self._open(run, (call.name, call.id), event_type, text, call.args)

    async def after_tool(self, result: ToolResult, run: Run, /) -> Verdict:
        call = result.call
        event = run.state.get(RunEvents).take((call.name, call.id), call.args)
        if event is None:
            if (event_type := self._type_of(call)) is None:
                return None
            event = self._event(run, event_type, _wording.of_tool_call(call))
        return await self._close(run, event, _wording.of_tool_result(result))

    def on_end(self, outcome: Outcome, run: Run, /) -> Awaitable[None] | None:
        # Not `async def`: that would start a task in every run, and most runs leave nothing open.
        still_open = run.state.get(RunEvents).still_open()
        return self._tidy(still_open, outcome) if still_open else None

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    async def _open_conversation(
        self,
        run: Run,
        key: Hashable,
        event_type: EventType,
        event: Conversation,
        wording: Callable[[Conversation], str],
    ) -> Verdict:
        cleared = without_blocked_arguments(event)
        verdict = await self._open(run, key, event_type, wording(cleared))
        if cleared is event or isinstance(verdict, Deny):
            return verdict
        # What the service was not shown must not reach the model either.
        if verdict is None:
            return Rewrite(cleared, code="aiceberg_withheld")
        return Rewrite(cleared, code=verdict.code, details=verdict.details)

    async def _open(
        self, run: Run, key: Hashable, event_type: EventType, text: str, args: object = None
    ) -> Deny | Flag | None:
        if not text.strip():
            return None
        event = self._event(run, event_type, text)
        run.state.get(RunEvents).add(key, event, args)
        reply = await self._client.open(event, self.guard_options.timeout)
        verdict = verdict_of(reply, event_type, ("input",), self._flagged)
        event.blocked = isinstance(verdict, Deny)
        return verdict

    async def _close(self, run: Run, event: Event, text: str) -> Verdict:
        if not text.strip():
            if event.id is None:
                return None
            text = NO_CONTENT
        sides: tuple[Side, ...] = ("output",) if event.id else ("input", "output")
        reply = await self._client.close(event, text, self.guard_options.timeout)
        run.state.get(RunEvents).finished(event)
        return verdict_of(reply, event.type, sides, self._flagged)

    async def _close_reply(self, run: Run, event: Event, wording: str, text: str) -> Verdict:
        deny = run.state.get(RunEvents).segment_denial(event.type, text)
        if deny is None:
            return await self._close(run, event, wording)
        # A verdict on the whole reply replaces the deny of a segment, but a failure must not.
        # Give up just before the time limit, since fail_open would skip a check that reaches it.
        with anyio.move_on_after(0.9 * self.guard_options.timeout), suppress(ServiceError):
            return await self._close(run, event, wording)
        event.blocked = True
        return deny

    async def _segment_passes(self, run: Run, segment: str) -> bool:
        """Send the segment as a new event of each type that will judge the whole reply."""
        denied: list[EventType] = []
        failures: list[ServiceError] = []

        async def check(event_type: EventType) -> None:
            try:
                verdict = await self._close(run, self._repeated_event(run, event_type), segment)
            except ServiceError as failure:  # the task group would wrap it in an ExceptionGroup
                failures.append(failure)
                return
            if isinstance(verdict, Deny):
                run.state.get(RunEvents).deny_segment(event_type, segment, verdict)
                denied.append(event_type)

        async with anyio.create_task_group() as tasks:
            for event_type in self._events & _REPLY_EVENTS:
                tasks.start_soon(check, event_type)
        if failures:
            raise failures[0]
        return not denied

    async def _tidy(self, events: list[Event], outcome: Outcome) -> None:
        # Blocked events are closed here too, and not in the check that blocked them. There, a slow
        # close could overrun the time limit, and fail_open would then let the content pass.
        with anyio.move_on_after(min(_TIDY_SECONDS, self.guard_options.timeout / 2)):
            async with anyio.create_task_group() as tasks:
                for event in reversed(events):
                    tasks.start_soon(self._abandon, event, outcome)

    async def _abandon(self, event: Event, outcome: Outcome) -> None:
        notice = "blocked by policy" if event.blocked else f"no output: the turn ended as {outcome}"
        with suppress(ServiceError):
            await self._client.abandon(event, f"[{notice}]", self.guard_options.timeout)

    def _event(self, run: Run, event_type: EventType, text: str) -> Event:
        tags = run.tags
        user = tags[self._user_tag] if self._user_tag else tags.get("user_id") or tags.get("user")
        return Event(event_type, text, run.session_id or run.root.id, user)

    def _repeated_event(self, run: Run, event_type: EventType) -> Event:
        """A new event with the same input as the open one, which can be closed only once."""
        return self._event(run, event_type, run.state.get(RunEvents).latest_input(event_type))

    def _type_of(self, call: ToolCall) -> EventType | None:
        if call.delegates and "agt_agt" in self._events:
            return "agt_agt"
        return "agt_tool" if "agt_tool" in self._events else None


def _checked_events(events: Collection[EventType]) -> frozenset[EventType]:
    listed = list(events) if isinstance(events, Iterable) else []
    if not listed or any(event not in _EVENTS for event in listed):
        raise ConfigError(
            f"events= takes a list with one or more of {list(_EVENTS)}, not {events!r}."
        )
    return frozenset(listed)


def _check_options(
    flagged: object, user_tag: object, client: object, max_bytes: object, incremental: object
) -> None:
    if flagged not in get_args(Flagged):
        raise ConfigError(f'flagged= takes "deny" or "flag", not {flagged!r}.')
    if not (user_tag is None or (isinstance(user_tag, str) and user_tag)):
        raise ConfigError('user_tag= takes the name of a tag, such as "customer".')
    if not (client is None or inspect.iscoroutinefunction(getattr(client, "send", None))):
        raise ConfigError(
            "client= takes an AsyncClient of httpx or httpx2. A sync Client would block the loop."
        )
    if isinstance(max_bytes, bool) or not isinstance(max_bytes, int) or max_bytes < 1:
        raise ConfigError(f"max_bytes= takes a whole number above 0, not {max_bytes!r}.")
    if not isinstance(incremental, bool):
        raise ConfigError(f"incremental= takes True or False, not {incremental!r}.")
