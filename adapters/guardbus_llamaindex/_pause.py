"""A run that ends with requests for approval, and the run that resumes it.

The context's store has, under "guardbus", `{"version": 1, "session": ..., "snapshot": ...,
"requests": {id: request}, "history": ...}`. A request is its `request_fields`, and in "start"
the arguments that the checks start from. "history" has the messages of the default memory, which
the framework cannot always save, and the caller has no way to pass again.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.agent.workflow import AgentOutput, FunctionAgent
from llama_index.core.agent.workflow import workflow_events as li
from llama_index.core.memory import ChatMemoryBuffer
from workflows import Context
from workflows.events import StopEvent

from guardbus import Approval, ApprovalRequest, ConfigError, ToolCall
from guardbus.adapter import checked_answer, with_fields

from ._context import KEY, RunContext, Stopped, note
from ._history import close, last_event, notes_of

Answer = tuple[str, Approval]


def approvals(result: AgentOutput) -> list[dict[str, Any]]:
    """List the requests for approval that a run paused with.

    :param result: The result of the run, from `await agent.run(...)`.
    :return: The requests as JSON data, or an empty list if the run did not pause. Each request has
        `id`, `tool`, `call_id`, `args`, `reasons` and `parameters`.
    :raises ConfigError: If `result` is not the result of a run.
    """
    return list(notes_of(result, "approvals").get("requests", ()))


def answer(
    request: Mapping[str, Any] | ApprovalRequest,
    approved: bool | None = None,
    *,
    by: str | None = None,
    args: Mapping[str, Any] | None = None,
    note: str | None = None,
) -> tuple[str, Approval]:
    """Answer a request for approval.

    To resume the run, pass the answers with its context: `agent.run(ctx=ctx, answers=[...])`.

    :param request: A request from `approvals(result)` or from `bus.approvals`.
    :param approved: Whether the call may run. Leave it out for a request that was already decided
        in an `ApprovalQueue`.
    :param by: Who answered, for the record.
    :param args: A replacement for all of an approved call's arguments. Guards check it again.
    :param note: Why the call was rejected. The model reads the note.
    :return: One item for `answers=`.
    :raises ConfigError: If `request` is not a request or was edited in place, or if `args` do not
        fit the tool.
    """
    if isinstance(request, ApprovalRequest):
        id = request.id
    elif isinstance(request, Mapping) and {"id", "digest"} <= request.keys():
        id = request["id"]
    else:
        raise ConfigError("answer() takes a request from approvals(result) or bus.approvals.")
    return id, checked_answer(request, approved, by=by, args=args, note=note)


async def pause(
    run: RunContext, ctx: Context, results: Sequence[li.ToolCallResult]
) -> StopEvent | None:
    """The run's last event, if any of a batch's `results` is a request. Raises if it is stopped."""
    run.requests = {each[KEY]["id"]: each[KEY] for each in results if KEY in each}
    if not (run.requests or run.turn.stop):
        await note(run, ctx, requests=None, history=None)
        return None
    agent = await run.agent(ctx)
    done = [with_fields(each, return_direct=False) for each in results if KEY not in each]
    memory: Any = run.memory
    await agent.handle_tool_call_results(ctx, done, memory)
    if run.turn.stop:
        raise Stopped
    # A tool's own value may be anything, and the context has to be saved.
    earlier = await ctx.store.get("current_tool_calls", default=[])
    await ctx.store.set("current_tool_calls", [*map(_plain, [*earlier, *done])])
    real = run.memory.real
    is_default = run.keywords.get("memory") is None and type(real) is ChatMemoryBuffer
    history = list(await real.aget_all()) if is_default else None
    await note(run, ctx, requests=run.requests, history=history)
    shown = copy.deepcopy([*run.requests.values()])
    for request in shown:
        del request["start"]
    return last_event(ctx, agent.name, "", requests=shown)


def _plain(result: li.ToolCallResult) -> li.ToolCallResult:
    output = result.tool_output
    return with_fields(result, tool_output=with_fields(output, raw_output=output.content))


def answered(
    kept: Mapping[str, Any], answers: object, event: li.AgentWorkflowStartEvent
) -> dict[str, dict[str, Any]]:
    """The requests that wait in a context, with `answers` put in."""
    if event.get("user_msg") or event.get("chat_history"):
        raise ConfigError("A run takes answers= or new input, not both. Resume it first.")
    if not (answers and isinstance(answers, list | tuple) and all(map(_is_answer, answers))):
        raise ConfigError("answers= takes a list of what answer() gives.")
    given, requests = dict(answers), kept.get("requests") or {}
    if given.keys() - requests.keys():
        raise ConfigError(
            "This request is not open in this context. Its run has resumed already, or it "
            "belongs to another context. Pass the context of the run that paused, as ctx=."
        )
    return {id: {**each, "answer": given.get(id)} for id, each in requests.items()}


def _is_answer(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Approval)


async def resume(run: RunContext, ctx: Context, requests: dict[str, dict[str, Any]]) -> None:
    """Send the calls that waited to the tool step again."""
    run.requests, run.calls = requests, [*map(_call, requests.values())]
    await ctx.store.set("num_tool_calls", len(requests))
    for id, each in requests.items():
        event = li.ToolCall(
            tool_name=each["tool"], tool_kwargs=each["start"], tool_id=each["call_id"]
        )
        event[KEY] = id  # some providers give two calls the same id
        ctx.send_event(event)


async def move_on(run: RunContext, ctx: Context, kept: Mapping[str, Any]) -> None:
    """Before new input, close the run that paused or was cancelled, and withdraw its requests."""
    if requests := kept.get("requests"):
        for id, request in requests.items():
            await run.turn.reject(_call(request), id)
        await close(run, ctx)
    elif isinstance(agent := await run.agent(ctx), FunctionAgent) and await ctx.store.get(
        agent.scratchpad_key, default=None
    ):
        await close(run, ctx, cut_short=True)


def _call(request: Mapping[str, Any]) -> ToolCall:
    return ToolCall(request["tool"], request["start"], request["call_id"])
