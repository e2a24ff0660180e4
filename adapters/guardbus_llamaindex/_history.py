"""How a run that ends early leaves its conversation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from llama_index.core.agent.react.types import ObservationReasoningStep
from llama_index.core.agent.workflow import AgentOutput, AgentStream, ReActAgent
from llama_index.core.llms import ChatMessage
from workflows import Context
from workflows.events import StopEvent

from guardbus import ConfigError, Denied, Deny
from guardbus.adapter import WITHHELD, as_text, deny_fields

from ._codec import calls_in, tool_message
from ._context import KEY, RunContext, note

_UNKNOWN = Deny("outcome_unknown", "The run was cut short, and this tool may have run.")


def denial(result: AgentOutput) -> Deny | None:
    """Find out whether a guard's denial ended a run.

    :param result: The result of the run, from `await agent.run(...)`.
    :return: The `Deny` that ended the run, or `None` if there was none.
    :raises ConfigError: If `result` is not the result of a run.
    """
    fields = notes_of(result, "denial").get("denial")
    return Deny(**fields) if fields else None


def notes_of(result: AgentOutput, caller: str) -> Mapping[str, Any]:
    if not isinstance(result, AgentOutput):
        raise ConfigError(f"{caller}() takes the result of a run, from `await agent.run(...)`.")
    notes: Mapping[str, Any] = result.get(KEY, {})
    return notes


async def stopped(run: RunContext, ctx: Context) -> StopEvent:
    """Close a stopped run. Gives its last event, or raises what the caller must get."""
    turn, agent = run.turn, await run.agent(ctx)
    run.requests = {}
    if turn.closing().stored:
        await close(run, ctx, turn.last_words)
    if turn.error:
        raise turn.error
    assert isinstance(turn.stop, Denied)
    deny = turn.stop.verdict
    if agent.streaming:
        ctx.write_event_to_stream(
            AgentStream(delta=deny.message, response=deny.message, current_agent_name=agent.name)
        )
    return last_event(ctx, agent.name, deny.message, denial=deny_fields(deny))


def last_event(ctx: Context, agent: str, text: str, **notes: object) -> StopEvent:
    reply = ChatMessage(role="assistant", content=text)
    output = AgentOutput(response=reply, current_agent_name=agent)
    output[KEY] = notes
    ctx.write_event_to_stream(output)
    return StopEvent(result=output)


async def close(
    run: RunContext, ctx: Context, reply: str | None = None, *, cut_short: bool = False
) -> None:
    """Save the run's calls, each with a result, and then `reply`.

    The framework keeps them in the context until a run ends well, so the memory would otherwise
    forget a refund that was paid. If the run was `cut_short`, its open calls may have run.
    """
    messages, lines = run.memory.unsaved, []
    for agent in run.agents:
        is_react = isinstance(agent, ReActAgent)
        key = getattr(agent, "reasoning_key" if is_react else "scratchpad_key")
        steps = list(await ctx.store.get(key, default=[]))
        await ctx.store.set(key, [])
        if not is_react:
            messages += steps
        elif steps:
            if run.turn.withholds_results and isinstance(steps[-1], ObservationReasoningStep):
                steps[-1] = ObservationReasoningStep(observation=as_text(WITHHELD))
            lines += [step.get_content() for step in steps]
    _complete(run, messages, cut_short)
    if reply is not None:
        lines.append(f"Answer: {reply}" if lines else reply)
    if lines:
        messages.append(ChatMessage(role="assistant", content="\n".join(lines)))
    await run.memory.save()
    await ctx.store.set("current_tool_calls", [])
    await ctx.store.set("next_agent", None)
    await note(run, ctx, requests=None, history=None)


def _complete(run: RunContext, messages: list[ChatMessage], cut_short: bool) -> None:
    """Give each call of the last reply a result, as `Turn.closing` specifies."""
    at = max((at for at, message in enumerate(messages) if calls_in(message)), default=None)
    if at is None:
        return
    ids = [call.tool_call_id or "" for call in calls_in(messages[at])]
    after = messages[at + 1 :]
    answered = [each.additional_kwargs.get("tool_call_id", "") for each in after]
    results = run.turn.closing([id for id in ids if id not in answered], answered).results
    if cut_short:
        results = dict.fromkeys(results, as_text(_UNKNOWN))
    kept = [each for each, id in zip(after, answered, strict=True) if id not in results]
    messages[at + 1 :] = [*(tool_message(id, results[id]) for id in ids if id in results), *kept]
