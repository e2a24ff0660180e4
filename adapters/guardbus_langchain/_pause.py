"""A request for approval as a LangGraph interrupt, and its answer as a resume value."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, Interrupt, interrupt

from guardbus import Approval, ApprovalRequest, ConfigError
from guardbus.adapter import thaw

from ._invocations import Invocation

_REQUEST = "guardbus.approval_request"
_ANSWER = "guardbus.approval_answer"
_VERSION = 1


def answer(
    request: Interrupt[Any] | Mapping[str, Any], approved: bool, *, by: str | None = None
) -> dict[str, Any]:
    """The value for `Command(resume=...)` that answers `request`. Join several with `|`.

    `request` is an interrupt of a paused run, or a mapping of its `id` and `value`.
    """
    fields = request if isinstance(request, Mapping) else {}
    id = getattr(request, "id", fields.get("id"))
    asked: Any = getattr(request, "value", fields.get("value"))
    if not (isinstance(id, str) and _is(_REQUEST, asked)):
        raise ConfigError('answer() takes a request for approval, from result["__interrupt__"].')
    if not isinstance(approved, bool) or not isinstance(by, str | None):
        raise ConfigError("answer() takes True or False, and by= takes a name.")
    about = {name: asked[name] for name in ("version", "id", "task")}
    return {id: {"type": _ANSWER, **about, "approved": approved, "by": by}}


def checkpointer_of(config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
    """The checkpointer of the graph whose node has this config."""
    saver = config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)
    return saver if isinstance(saver, BaseCheckpointSaver) else None


def request_in(stored: Interrupt[Any]) -> Mapping[str, Any] | None:
    """The request for approval that an interrupt holds, if it is one of ours."""
    return stored.value if _is(_REQUEST, stored.value) else None


def take_answer(invocation: Invocation, task: str) -> tuple[str, Approval] | None:
    """The request's id and the answer, if this invocation resumes `task` with one.

    The checks must know before they run, and `interrupt()` cannot be asked without interrupting.
    """
    for each in invocation.lineage():
        resume = each.inputs.resume if isinstance(each.inputs, Command) else None
        for given in resume.values() if isinstance(resume, Mapping) else ():
            if _is(_ANSWER, given) and given["task"] == task:
                # Use it up, or the tool's own interrupt would get it.
                with suppress(GraphInterrupt):
                    while interrupt(None) != given:
                        pass
                return given["id"], Approval(given["approved"], by=given["by"])
    return None


def refuse_stray_answer(inputs: Any) -> None:
    """For a run that starts from the beginning, where LangGraph would drop an answer unheard."""
    resumes = isinstance(inputs, Command)
    given = inputs.resume if resumes else inputs
    if isinstance(given, Mapping) and any(_is(_ANSWER, each) for each in given.values()):
        raise ConfigError(
            "No request for approval waits in this thread. Resume with the thread_id that paused."
            if resumes
            else "An answer was passed as new input, which drops the request that was waiting. "
            "Pass answers as Command(resume=answer(request, True))."
        )


def require_checkpointer(request: ApprovalRequest, config: RunnableConfig) -> None:
    """Without one, LangGraph hands out an interrupt that can never be resumed."""
    if checkpointer_of(config) is None:
        raise ConfigError(
            f'{request.call.name} needs approval, but approver="pause" works only in a graph that '
            "has a checkpointer. Pass checkpointer= to create_agent, or use an inline approver."
        )


def pause(request: ApprovalRequest, task: str) -> ConfigError:
    """Interrupt the graph. Returns only if the task was resumed with something else."""
    value = {
        "type": _REQUEST,
        "version": _VERSION,
        "id": request.id,
        "task": task,
        "tool": request.call.name,
        "args": thaw(request.call.args),
        "call_id": request.call.id,
        "reasons": [{"code": ask.code, "message": ask.message} for ask in request.reasons],
    }
    while _is(_ANSWER, interrupt(value)):  # answers to earlier requests about this call
        pass
    return ConfigError(
        f"{request.call.name} waits for approval, but was resumed with something else. Pass "
        "Command(resume=answer(request, True)). A tool that calls interrupt() itself needs an "
        "inline approver."
    )


def _is(kind: str, value: Any) -> bool:
    if not isinstance(value, Mapping) or value.get("type") != kind:
        return False
    if value.get("version") != _VERSION:
        raise ConfigError("This approval was written by a newer guardbus. Upgrade to it.")
    return True
