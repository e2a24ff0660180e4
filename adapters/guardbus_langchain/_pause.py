"""A tool call that may wait for approval, as a LangGraph interrupt.

LangGraph runs a task again from its start on every resume, also for an answer to another task. So
the task first looks in the checkpoint for the request that it paused with.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Interrupt, interrupt

from guardbus import Approval, ConfigError
from guardbus.adapter import Paused, identical, request_fields, require_unedited, thaw

from ._answers import ANSWER, REQUEST, answers_in, approval_in, is_ours
from ._checkpoints import checkpointer_of, written_since_reply
from ._context import RunContext
from ._denial import recall_halt
from ._history import open_calls
from ._invocations import current_invocation
from ._results import Returned
from ._tools import GuardedToolCall

Request = Mapping[str, Any]


def request_in(written: object) -> Request | None:
    """The request for approval that a task wrote, if `written` is an interrupt of ours."""
    return (
        written.value
        if isinstance(written, Interrupt) and is_ours(REQUEST, written.value)
        else None
    )


class PausingCall:
    def __init__(self, run: RunContext, request: ToolCallRequest, call: GuardedToolCall) -> None:
        self._run = run
        self._request = request
        self._call = call
        self._task = getattr(request.runtime.execution_info, "task_id", "")
        self._waiting: Request | None = None
        self._resumed: tuple[str, Approval] | None = None

    async def run(self) -> Returned:
        """The call's result. Raises LangGraph's interrupt while it has no answer."""
        run, call, request = self._run, self._call, self._request
        if checkpointer_of(request.runtime.config) is None:
            run.turn.forbid_pause(
                "in a graph that has no checkpointer", "Pass checkpointer= to create_agent, or use"
            )
        with run.batch.running(request.tool_call["id"]):
            if run.resumed and not run.asked_model:
                await self._recall()
            try:
                if self._waiting is None:
                    return await call.run(self._resumed, may_answer=True)
            except Paused as paused:
                asked = self._request_for(paused)
            else:
                asked = self._waiting
        await run.batch.wait_for(each["id"] for each in open_calls(request.state["messages"]))
        if run.turn.stop:  # the bus will refuse the call, and void a new grant when the run ends
            if self._waiting:
                await run.turn.reject(call.call, asked["id"])
            return await call.run(None, may_answer=True)
        while is_ours(ANSWER, interrupt(asked)):  # answers to earlier requests about this call
            pass
        raise run.turn.fail(
            ConfigError(
                f"{asked['tool']} is waiting for approval, but the resume value is not an answer. "
                "Pass Command(resume=answer(request, True)). If the tool calls interrupt() itself, "
                "use an inline approver."
            )
        )

    def _request_for(self, paused: Paused) -> Request:
        asked = {
            "type": REQUEST,
            "version": 1,
            "task": self._task,
            **request_fields(paused.request),
        }
        if not identical(paused.call.args, self._call.sent.args):
            asked["edit"] = thaw(paused.call.args)  # the checks must start from it again
        return asked

    async def _recall(self) -> None:
        run, messages = self._run, self._request.state["messages"]
        writes = await written_since_reply(messages, checkpoints=1, sync=run.sync)
        recall_halt(run.turn, [write.value for write in writes if not write.failed])
        own = next((w for w in writes if w.task == self._task and request_in(w.value)), None)
        asked = own.value.value if own else {}
        if "edit" in asked:
            self._call.start_from(asked["edit"])
        if (given := self._answer_to(asked)) is not None:
            try:
                self._resumed = given["id"], self._checked(given, asked)
                return
            except ConfigError as mistake:
                run.mistake = mistake
        elif own and own.failed:  # the call was approved and then raised, so it starts afresh
            return
        self._waiting = asked or None

    def _checked(self, given: Request, asked: Request) -> Approval:
        """Make the checks that `answer` could not, because they need the tool or the checkpoint."""
        approval = approval_in(given)
        if asked and "shown" in given:
            require_unedited(given["shown"], asked["args"])
        if asked and approval.args is not None and not self._call.accepts(approval.args):
            raise ConfigError(
                f"These args do not fit {asked['tool']}. Answer the request again with valid args."
            )
        return approval

    def _answer_to(self, asked: Request) -> Request | None:
        """Find the answer in the graph's input. `interrupt()` would pause if there is none."""
        session = self._run.turn.run.session_id
        answers = [a for each in current_invocation().lineage() for a in answers_in(each.inputs)]
        if any(given.get("session", session) != session for given in answers):
            self._run.mistake = ConfigError(
                "This request belongs to another thread. Resume with its session_id as thread_id."
            )
        for given in answers:
            if given["id"] == asked.get("id") or given.get("task") == self._task:
                with suppress(GraphInterrupt):  # or the tool's own interrupt would get this answer
                    while interrupt(None) != given:
                        pass
                return given
        return None
