"""Starts a run: makes its turn, checks its input, and restores its pause."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import pydantic_ai as ai
from pydantic_ai.capabilities import AbstractCapability
from pydantic_graph import GraphRunContext

from guardbus import Denied
from guardbus.adapter import Options, Turn, same_or

from ._arrivals import checked_results, note_prompts
from ._codec import MESSAGES, joined, split
from ._context import RunContext
from ._history import History, edit, last_reply, open_calls
from ._pause import move_on, resume

Node = ai.UserPromptNode[Any, Any]


def new_run(
    options: Options, ctx: ai.RunContext[Any], node: Node, graph: GraphRunContext[Any, Any]
) -> RunContext:
    turn = Turn(
        options,
        session=ctx.conversation_id,
        tags=options.tags_for(ctx),
        can_pause=True,
        resumed=_resumes(node, graph.state.message_history),
    )
    return RunContext(options, turn, graph, any(map(_may_answer, ctx.capabilities.values())))


def _may_answer(capability: AbstractCapability[Any]) -> bool:
    hook = type(capability).handle_deferred_tool_calls
    return hook is not AbstractCapability.handle_deferred_tool_calls


async def start(run: RunContext, node: Node) -> Any:
    """Run the first `node` with what the guards left of its input, and give the next."""
    turn, graph = run.turn, run.graph
    history = graph.state.message_history = list(graph.state.message_history)
    resumes, results = _resumes(node, history), node.deferred_tool_results
    # With no prompt, as from a chat front end, the input is at the end of the history.
    cut = len(history) if resumes or node.user_prompt is not None else last_reply(history) + 1
    given = split(history[cut:])
    if node.user_prompt is not None:
        given = [ai.ModelRequest([ai.UserPromptPart(node.user_prompt)])]
    checked: History = []
    with suppress(Denied):
        await turn.start()
        if given or not resumes:
            checked = await turn.check_input(given, MESSAGES)
        if resumes:
            results = await resume(run, results)
            results = results and await checked_results(run, results)
        elif node.user_prompt is not None:
            await move_on(run)
    if turn.error:
        raise turn.error
    parts: list[Any] = [part for message in checked for part in message.parts]
    prompt, changed = node.user_prompt, same_or(given, checked) is not given
    if turn.stop:  # the guarded model gives the refusal, so that streams carry it too
        prompt, parts = None if resumes else "", []
        results = results and replace(results, calls=dict.fromkeys(results.calls, ""))
        del history[cut:]
    elif changed and prompt is None:
        edit(run, lambda messages: [*messages[: last_reply(messages) + 1], *joined(checked)])
    elif changed:
        if any(isinstance(message, ai.ModelResponse) for message in checked):
            raise turn.unapplied("a prompt cannot hold the assistant's messages", "on_input")
        prompt = _prompt(parts)
    graph.deps.prompt = prompt  # `ctx.prompt`, which instructions and tools may pass on
    following = await replace(node, user_prompt=prompt, deferred_tool_results=results).run(graph)
    if isinstance(following, ai.ModelRequestNode):
        if prompt is not None and len(parts) > 1:
            following.request.parts = [*following.request.parts[:-1], *parts]
        note_prompts(run, following.request, first=True)
    return following


def _resumes(node: Node, history: History) -> bool:
    if node.deferred_tool_results is not None:
        return True
    return node.user_prompt is None and bool(open_calls(history))


def _prompt(parts: list[Any]) -> Any:
    contents = [part.content for part in parts]
    if len(contents) < 2:
        return contents[0] if contents else ""
    return [item for each in contents for item in ([each] if isinstance(each, str) else each)]
