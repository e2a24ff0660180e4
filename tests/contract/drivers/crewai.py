import asyncio
import inspect
import json
import re
import threading
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import wraps
from typing import Any

import crewai
from crewai.events.stream_context import add_stream_sink, reset_stream_sinks
from crewai.events.types.llm_events import LLMCallType
from crewai.llms.base_llm import llm_call_context
from crewai.tools import tool
from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai_core.lock_store import set_lock_backend

from guardbus import Tool, ToolCall
from guardbus_contract import EVERYTHING, Agent, Conversation, Driver, Entry, Reply
from guardbus_contract.shapes import Shapes
from guardbus_crewai import denial, guarded

# What CrewAI writes round a task's description, and round an agent's backstory.
TASK = re.compile(r"Current Task: (.*?)\n\nThis is the expected criteria", re.DOTALL)
PERSONA = re.compile(r"^You are clerk\. |\nYour personal goal is: help|(?<=\. )-")
_LOCK = threading.RLock()
set_lock_backend(lambda name, timeout: _LOCK)  # its own file lock polls four times a second
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


def entries(messages):
    found = []
    for message in messages:
        role, text = message["role"], message["content"]
        if role == "tool":
            found.append(Entry("result", text, message["tool_call_id"]))
        elif text and role != "system":
            found.append(Entry(role, task[1] if (task := TASK.search(text)) else text))
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            found.append(Entry("call", f"{name} {arguments}", call["id"]))
    return found


class Scripted(crewai.BaseLLM):
    """Answers from a `guardbus_contract.Model`, with the events of a provider that streams."""

    reply: Any
    on_loop: Any

    def supports_function_calling(self):
        return True

    def get_context_window_size(self):
        return 10**6

    def get_input_tokens_count(self, messages, tools=None, response_model=None):
        return 1

    def call(self, messages, tools=None, callbacks=None, available_functions=None, **about):
        system = "".join(m["content"] for m in messages if m["role"] == "system")
        functions = [each["function"] for each in tools or ()]
        offered = [Tool(f["name"], f["description"], f["parameters"]) for f in functions]
        pieces = self.reply(entries(messages), PERSONA.sub("", system), offered, list(messages))
        text, calls = "", []
        with llm_call_context():
            self._emit_call_started_event(messages)
            for piece in pieces:
                if isinstance(piece, BaseException):
                    self._emit_call_failed_event("failed")
                    raise piece
                if callable(piece):
                    self.on_loop(piece)
                elif isinstance(piece, ToolCall):
                    function = {"name": piece.name, "arguments": json.dumps(piece.args)}
                    calls.append({"id": piece.id, "type": "function", "function": function})
                    call = {**calls[-1], "index": len(calls) - 1}
                    self._emit_stream_chunk_event(function["arguments"], tool_call=call)
                else:
                    text += piece
                    self._emit_stream_chunk_event(piece)
            if not (text or calls):  # CrewAI would ask again after an empty reply
                self._emit_stream_chunk_event(text := " ")
            self._emit_call_completed_event(calls or text, LLMCallType.LLM_CALL, usage=USAGE)
        return calls or text


def said(event):
    """What a listener on CrewAI's event bus learns of a reply."""
    return [getattr(event, name, None) for name in ("chunk", "tool_call", "response", "output")]


class Outputs(Conversation):
    """A crew has no session. This holds the task outputs of its kickoffs."""

    outputs = ()

    def history(self):
        found = []
        for output in self.outputs:
            found += entries(output.messages)
            if found[-1].kind != "assistant":  # an agent without tools leaves its answer out
                found.append(Entry("assistant", output.raw))
        return found


def keep_in_step(loop, rule):
    """One rule counts the loop's steps, and would count thousands while a thread of CrewAI's works.

    So when only that rule's task is ready, the loop waits a little for the thread.
    """
    selector = loop._selector

    def select(timeout):
        owners = [getattr(handle._callback, "__self__", None) for handle in loop._ready]
        counting = owners == [rule] and len(asyncio.all_tasks(loop)) > 1
        return type(selector).select(selector, 0.05 if counting else timeout)

    selector.select = select


class CrewAgent(Agent):
    def build(self):
        self.loop, self.rule = asyncio.get_running_loop(), asyncio.current_task()
        self.stalls = []
        agent = crewai.Agent(
            role="clerk",
            goal="help",
            backstory=self.system or "-",
            llm=Scripted(model="scripted", reply=self.model.reply, on_loop=self.on_loop),
            tools=[self.wrapped(each) if callable(each) else each for each in self.tools],
            max_retry_limit=0,
        )
        task = crewai.Task(description="{text}", expected_output="An answer.", agent=agent)
        self.crew = crewai.Crew(agents=[agent], tasks=[task], stream=self.streamed)
        if self.bus:
            options = {"tags": lambda inputs: inputs["tags"], **self.options}
            self.crew = guarded(self.crew, self.bus, **options)

    def on_loop(self, function, **arguments):
        """CrewAI gives each async tool a loop of its own, but the rules' events belong to ours."""
        outcome = Future()

        async def work():
            try:
                outcome.set_result(await function(**arguments))
            except Exception as error:
                outcome.set_exception(error)

        def start():
            if self.stalls is not None:
                self.stalls.append(self.loop.create_task(work()))

        self.loop.call_soon_threadsafe(start)
        while not wait([outcome], 0.1).done:
            if self.loop.is_closed():
                raise RuntimeError("The test has ended.")
        return outcome.result()

    def wrapped(self, function):
        @wraps(function)
        def blocking(**arguments):
            return self.on_loop(function, **arguments)

        return tool(blocking if inspect.iscoroutinefunction(function) else function)

    def conversation(self, **tags):
        return Outputs(tags)

    def inputs(self, text, conversation):
        given = text if isinstance(text, dict) else {"text": text}
        return {**given, "tags": dict(conversation.tags) if conversation else {}}

    async def run(self, text, conversation=None):
        crew, chunks, heard = self.crew.copy(), [], []
        if asyncio.current_task() is not self.rule:
            keep_in_step(self.loop, self.rule)
        listening = add_stream_sink(lambda source, event: heard.append(said(event)))
        try:
            result = await crew.akickoff(self.inputs(text, conversation))
            if self.streamed:
                async with result:
                    chunks = [chunk async for chunk in result]
                result = result.result
        finally:
            reset_stream_sinks(listening)
            if conversation and crew.tasks[0].output:
                conversation.outputs = [*conversation.outputs, crew.tasks[0].output]
        shown = [chunk.tool_call.tool_id for chunk in chunks if chunk.tool_call]
        stored = [entry for output in result.tasks_output for entry in entries(output.messages)]
        return Reply(
            result.raw,
            denial(result),
            [chunk.content for chunk in chunks if chunk.content and not chunk.tool_call],
            objects=(chunks, result, heard),
            calls=shown if self.streamed else [e.call_id for e in stored if e.kind == "call"],
        )

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        async with await self.crew.copy().akickoff(self.inputs(text, conversation)) as stream:
            source = aiter(stream)
            chunks = (c.content async for c in source if c.content and not c.tool_call)
            yield chunks
            await chunks.aclose()
            await source.aclose()
        if stream.is_cancelled:  # the model's thread was left behind, and these tasks with it
            stalls, self.stalls = self.stalls, None
            for stall in stalls:
                stall.cancel()
            await asyncio.gather(*stalls, return_exceptions=True)

    def as_tool(self, name):
        crew = self.crew.copy()
        crew.stream = False

        class Delegate(BaseAgentTool):
            def _run(self, task: str) -> str:
                return crew.copy().kickoff({"text": task, "tags": {}}).raw

        return Delegate(name=name, description="Ask the clerk.", agents=[])


def failure(sample):
    return crewai.tools.ToolFailure(message="Failed.", details=sample.json)


SHAPES = Shapes(
    inputs={
        "data": lambda s: {"text": s.json},
        "a list": lambda s: {"text": ["Hello.", s.text]},
        "a trigger": lambda s: {"text": "Hello.", "crewai_trigger_payload": s.json},
        "a chat": lambda s: {
            "text": "Hello.",
            "crew_chat_messages": json.dumps([{"role": "user", "content": s.text}]),
        },
    },
    results={
        "failure": lambda s: crewai.tools.ToolFailure(message=s.text),
        "failure's code": lambda s: crewai.tools.ToolFailure(message="Failed.", code=s.text),
        "failure's details": failure,
    },
)
PLAIN = Driver(
    "crewai",
    CrewAgent,
    adapter="guardbus_crewai",
    too_old={"crewai": "1.14.0"},
    supports=EVERYTHING - {"pause", "host_approval", "sessions", "text_parts"},
    shapes=SHAPES,
)
DRIVERS = [PLAIN, replace(PLAIN, name="crewai-streamed", streamed=True)]
