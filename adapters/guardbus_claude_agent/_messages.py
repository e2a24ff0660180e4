"""What the caller gets of Claude Code's messages, and how a run ends."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from uuid import uuid4

import claude_agent_sdk as sdk

from guardbus import ConfigError, Denied, Deny, Tool

from ._codec import text_block
from ._context import Conversation, RunContext
from ._events import events_of
from ._model import STOPPED, own_reply
from ._provider import ProviderError
from ._stream import show

_SYNTHETIC = "<synthetic>"  # the model of a message that no model wrote


@dataclass
class DeniedResult(sdk.ResultMessage):
    verdict: Deny | None = None


def denial(message: sdk.Message) -> Deny | None:
    """Find out whether a guard's denial ended a run.

    :param message: The run's `ResultMessage`.
    :return: The `Deny` that ended the run. `None` if there was none, and for any other message.
    :raises ConfigError: If `message` is not one of the SDK's messages.
    """
    if not isinstance(message, sdk.Message):
        raise ConfigError("denial() takes the ResultMessage of a run, not its text.")
    return message.verdict if isinstance(message, DeniedResult) else None


def passed_on(
    conversation: Conversation, run: RunContext, message: sdk.Message
) -> sdk.Message | None:
    """Take note of a message from within a run, and give what the caller may see of it."""
    if isinstance(message, sdk.TaskStartedMessage):
        if child := conversation.delegated.get(message.tool_use_id or ""):
            conversation.agents[message.task_id] = child
    elif isinstance(message, sdk.SystemMessage):
        if message.subtype == "init" and not run.listed.done():
            names = (conversation.names.get(name, name) for name in message.data["tools"])
            tools = [
                conversation.tools.get(n) or Tool("Agent" if n == "Task" else n) for n in names
            ]
            run.listed.set_result(tools)
            if not conversation.gateway:
                with suppress(ConfigError):  # the error has stopped the run
                    conversation.require_tools(run, tools)
    elif isinstance(message, sdk.AssistantMessage) and conversation.gateway:
        if (message.message_id or "").startswith(STOPPED):
            return None
        if message.model != _SYNTHETIC and message.message_id not in conversation.replies:
            run.tools_known.set()
            problem = "A reply has missed the gateway. Remove the setting that sends it elsewhere."
            conversation.spoiled = run.turn.fail(ConfigError(problem))
            return None
    elif isinstance(message, sdk.UserMessage) and not isinstance(message.content, str):
        for at, block in enumerate(message.content):
            if not isinstance(block, sdk.ToolResultBlock):
                continue
            if not (block.is_error or block.tool_use_id in conversation.owners):
                problem = "A tool ran unchecked. Remove the setting that switches hooks off."
                conversation.spoiled = run.turn.fail(ConfigError(problem))
                return None
            rewritten = conversation.rewritten.get(block.tool_use_id)
            if rewritten and rewritten.is_ignored([block.content, message.tool_use_result]):
                message.content[at] = replace(block, content=rewritten.text)
                message.tool_use_result = None
    return message


async def conclude(
    conversation: Conversation, run: RunContext, result: sdk.ResultMessage | None
) -> Exception | None:
    """End `run`, and give the caller its last messages; or return the error to raise instead.

    There is no `result` if the run was stopped before Claude Code got the prompt.
    """
    turn, error = run.turn, run.error
    if turn.stop or result is None:
        await run.end()
    elif (result.terminal_reason or "").startswith("aborted"):
        await run.end(asyncio.CancelledError())
    else:
        await run.end(error or (RuntimeError(result.subtype) if result.is_error else None))
    if turn.error:
        return turn.error
    if isinstance(turn.stop, Denied):
        _refuse(conversation, turn.stop.verdict, result)
    elif error and not isinstance(error, ProviderError):  # the result reports those
        return error
    elif result:
        conversation.emit(result)
    return None


def _refuse(conversation: Conversation, deny: Deny, result: sdk.ResultMessage | None) -> None:
    session, text = conversation.session, deny.message
    if conversation.streamed:
        show(conversation, events_of(own_reply([text_block(text)], _SYNTHETIC)))
    conversation.emit(sdk.AssistantMessage([sdk.TextBlock(text)], _SYNTHETIC, session_id=session))
    result = result or sdk.ResultMessage("success", 0, 0, False, 0, session, uuid=str(uuid4()))
    said = replace(result, subtype="success", is_error=False, result=text, errors=None)
    conversation.emit(DeniedResult(**vars(replace(said, structured_output=None)), verdict=deny))
