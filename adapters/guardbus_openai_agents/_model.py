"""Every request and reply of the SDK's loop goes through the bus here."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any, cast

from agents import ItemHelpers, Model, ModelProvider, ModelResponse

from guardbus import ConfigError, Denied, GuardFailed, ModelCall, ModelResult
from guardbus.adapter import NotStarted

from ._context import RunContext, Stopped, current_run
from ._events import ReplyEvents
from ._function_tool import real_tool
from ._replies import read_reply, write_reply
from ._requests import Request
from ._setup import check_request
from ._tools import close_batch, open_batch, reissued
from ._usage import asking_for_usage, usage_of


@Model.register
class GuardedModel:
    """Wraps a model. It is not a subclass, so every other attribute comes from the real model."""

    def __init__(
        self, model: Model, provider: ModelProvider | None = None, name: str | None = None
    ) -> None:
        self._model = model
        self._provider = provider
        own = getattr(model, "model", None)
        self._name = own if isinstance(own, str) else name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._model, name)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        return await _Exchange(current_run(), self, _request(*args, **kwargs)).reply()

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        run, request = current_run(), _request(*args, **kwargs)
        return run.turn.stream(lambda send: _Exchange(run, self, request, send).reply())

    def _named(self, name: str | None) -> Model:
        if name == self._name:
            return self._model
        if self._provider is not None:
            return self._provider.get_model(name)
        if self._name is None or name is None:
            why = f"{type(self._model).__name__} has no model name to change"
            raise current_run().turn.unapplied(why, "before_model", "around_model")
        renamed: Any = copy.copy(self._model)
        renamed.model = name
        return cast(Model, renamed)


class GuardedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Model:
        model = self._provider.get_model(model_name)
        return cast(Model, GuardedModel(model, self._provider, model_name))


def guarded_model(model: str | Model | None) -> Any:
    """Wrap a model object. The SDK picks defaults by a name, so `GuardedProvider` handles names."""
    if isinstance(model, Model) and not isinstance(model, GuardedModel):
        return GuardedModel(model)
    return model


def _request(
    system_instructions: Any,
    input: Any,
    model_settings: Any,
    tools: Any,
    output_schema: Any,
    handoffs: Any,
    tracing: Any,
    **rest: Any,
) -> Request:
    items = ItemHelpers.input_to_new_input_list(input) if isinstance(input, str) else input
    return Request(
        system_instructions, items, model_settings, tools, output_schema, handoffs, tracing, rest
    )


class _Exchange:
    """One model call, over all of its attempts. It is streamed if there is a `send`."""

    def __init__(
        self,
        run: RunContext,
        model: GuardedModel,
        request: Request,
        send: Callable[[Any], None] | None = None,
    ) -> None:
        self._run = run
        self._model = model
        self._request = request
        self._events = ReplyEvents(send) if send else None
        self._release = run.turn.release() if send else None
        self._call = request.read(model._model, model._name)
        self._last: ModelResult | None = None

    async def reply(self) -> ModelResponse:
        run = self._run
        await close_batch(run)
        try:
            response = reissued(run, self._request.tools) or await self._checked()
        except (Denied, GuardFailed, ConfigError):
            if run.turn.stop is None:
                raise
            if self._last is not None:
                run.unreported_usage.add(self._last.source.usage)
            raise Stopped from None
        if self._events:
            self._events.finish(response, self._release)
        return response

    async def _checked(self) -> ModelResponse:
        run = self._run
        check_request(run, self._request, self._call.tools)
        await run.get_under_way()
        result = await run.turn.model(self._call, self._attempt, self._release)
        if result.error is not None:
            raise result.error
        try:
            response = write_reply(result, self._last)
        except GuardFailed as failure:
            raise run.turn.fail(failure) from None
        return open_batch(run, response, self._request.tools)

    async def _attempt(self, call: ModelCall) -> ModelResult:
        request = self._request.changed(self._call, call)
        model = self._model._named(call.model)
        try:
            await self._run.history.flush()
        except Exception as error:
            raise NotStarted(error) from None
        settings, streamed = request.model_settings, None
        if self._run.turn.meters_replies:
            request = replace(request, model_settings=asking_for_usage(settings))
        if self._events and self._release:
            judged = self._run.turn.judges_replies
            response = await self._events.read(request.stream(model), self._release, judged=judged)
            streamed = self._events.completed.response
        else:
            response = await request.get(model)
        agents = {handoff.tool_name for handoff in request.handoffs}
        agents.update(t.name for t in request.tools if (real := real_tool(t)) and real.delegates)
        name, usage = (
            (streamed and streamed.model) or call.model,
            usage_of(response, settings, streamed),
        )
        self._last = read_reply(call, response, agents=agents, model=name, usage=usage)
        if request.model_settings is not settings and not settings.preserve_raw_usage:
            response.raw_usage = None  # only we asked for it
        return self._last
