import asyncio
import copy
import inspect
import json
from contextlib import aclosing, asynccontextmanager
from uuid import uuid4

from agents import (
    Agent,
    ItemHelpers,
    MessageOutputItem,
    Model,
    ModelResponse,
    Runner,
    Usage,
    function_tool,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseTextDeltaEvent
from pydantic import BaseModel

from guardbus import ToolCall
from guardbus.adapter import thaw
from guardbus_contract.driver import NEXT_PART, Entry, Reply
from guardbus_openai_agents import GuardedRunner, answer, approval_request, denial

USAGE = {"requests": 1, "input_tokens": 10, "output_tokens": 5, "total_tokens": 15}


def entries(items):
    found = []
    for item in items:
        if item.get("type") == "function_call":
            arguments = json.dumps(json.loads(item["arguments"]))
            found.append(Entry("call", f"{item['name']} {arguments}", item["call_id"]))
        elif item.get("type") == "function_call_output":
            found.append(Entry("result", item["output"], item["call_id"]))
        elif isinstance(content := item["content"], str):
            found.append(Entry(item["role"], content))
        else:
            found += [Entry(item["role"], part["text"]) for part in content if part["text"]]
    return found


class ContractModel(Model):
    """Its script and its notes are behind a function, where the leak checks do not look."""

    def __init__(self, next_step):
        self.next_step = next_step

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        pieces = [piece async for piece in self.pieces(system_instructions, input, tools)]
        return ModelResponse(output_of(pieces), Usage(**USAGE), None)

    async def stream_response(self, *request, **options):
        pieces = []
        async for piece in self.pieces(request[0], request[1], request[3]):
            pieces.append(piece)
            if isinstance(piece, str):
                part = pieces.count(NEXT_PART)
                place = {"item_id": "msg_1", "output_index": 0, "content_index": part}
                yield ResponseTextDeltaEvent(
                    type="response.output_text.delta",
                    delta=piece,
                    logprobs=[],
                    sequence_number=len(pieces),
                    **place,
                )
        ending = ScriptedModel([ModelStep(output_of(pieces), Usage(**USAGE))])
        yield [event async for event in ending.stream_response(*request, **options)][-1]

    async def pieces(self, instructions, input, tools):
        for _ in range(3):  # a real request can be cancelled on its way
            await asyncio.sleep(0)
        step = await self.next_step(instructions, input, tools)
        for piece in step if isinstance(step, list) else [step]:
            if isinstance(piece, BaseException):
                raise piece
            if isinstance(piece, ToolCall):
                yield piece.name, json.dumps(thaw(piece.args)), piece.id
            elif callable(piece):
                await piece()
            else:
                yield piece


def output_of(pieces):
    texts = [""]
    for piece in pieces:
        if piece is NEXT_PART:
            texts.append("")
        elif isinstance(piece, str):
            texts[-1] += piece
    message = assistant_message("", item_id=uuid4().hex)
    message.content = [assistant_message(text).content[0] for text in texts]
    calls = [
        function_call(piece[0], piece[1], call_id=piece[2] or uuid4().hex)
        for piece in pieces
        if isinstance(piece, tuple)
    ]
    return [message, *calls] if any(texts) or not calls else calls


class Conversation:
    """A session, with the saved state of a run that has paused in it."""

    session_settings = None

    def __init__(self, tags):
        self.id = self.session_id = uuid4().hex
        self.tags = tags
        self.items = []
        self.paused = None

    async def get_items(self, limit=None):
        return list(self.items)

    async def add_items(self, items):
        self.items += json.loads(json.dumps(items))

    async def pop_item(self):
        return self.items.pop()

    async def clear_session(self):
        self.items.clear()

    def history(self):
        return entries(self.items)

    def saved(self):
        return self.items, self.paused

    def reloaded(self):
        return copy.deepcopy(self)


class Task(BaseModel):
    task: str


class OpenAIAgent:
    def __init__(self, streamed, bus, script, tools, instructions, options):
        self.streamed = streamed
        self.sent, self.instructions, self.offered = [], [], []
        steps = None if callable(script) else iter(script)

        async def next_step(instructions, input, tools):
            self.sent.append(input)
            self.instructions.append(instructions or "")
            self.offered.append([tool.name for tool in tools])
            request = entries(input)
            calls, results = (
                [e.call_id for e in request if e.kind == k] for k in ("call", "result")
            )
            assert sorted(calls) == sorted(results), "A provider rejects unpaired calls."
            step = script(request) if steps is None else next(steps)
            return await step if inspect.isawaitable(step) else step

        self.runner = GuardedRunner(bus, **options) if bus else Runner
        self.agent = Agent(
            "agent",
            model=ContractModel(next_step),
            instructions=instructions,
            tools=[function_tool(t, strict_mode=False) if callable(t) else t for t in tools],
        )

    @property
    def requests(self):
        return [entries(request) for request in self.sent]

    def conversation(self, **tags):
        return Conversation(tags)

    def options(self, conversation):
        tags = {"tags": conversation.tags} if conversation and conversation.tags else {}
        return {"session": conversation, "max_turns": 50, **tags}

    async def run(self, input, conversation=None, *, earlier=0):
        events, options = [], self.options(conversation)
        if self.streamed:
            result = self.runner.run_streamed(self.agent, input, **options)
            events = [event async for event in result.stream_events()]
        else:
            result = await self.runner.run(self.agent, input, **options)
        pending = []
        if result.interruptions:
            state = result.to_state()
            conversation.paused = state.to_string(), len(result.new_items)
            pending = [approval_request(state, item) for item in result.interruptions]
        said = [i for i in result.new_items[earlier:] if isinstance(i, MessageOutputItem)]
        deny = None if self.runner is Runner else denial(result)
        chunks = [chunk for event in events if (chunk := text_of(event))]
        return Reply(
            ItemHelpers.text_message_outputs(said), deny, chunks, pending, (events, result)
        )

    async def resume(self, conversation, pending, approved, by=None):
        saved, earlier = conversation.paused
        state = await self.runner.load_state(self.agent, saved)
        for item in state.get_interruptions():
            if item.call_id in [request.call.id for request in pending]:
                answer(state, item, approved, by=by)
        return await self.run(state, conversation, earlier=earlier)

    def arguments_of(self, pending):
        return pending.call.args

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        stream = self.runner.run_streamed(self.agent, text, **self.options(conversation))
        async with aclosing(stream.stream_events()) as events:
            chunks = (chunk async for event in events if (chunk := text_of(event)))
            async with aclosing(chunks):
                yield chunks

    def as_tool(self, name):
        options = {"parameters": Task, "input_builder": lambda given: given["params"]["task"]}
        if self.runner is Runner:
            return self.agent.as_tool(name, "", **options)
        return self.runner.as_tool(self.agent, name, "", **options)


def text_of(event):
    if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
        return event.data.delta
    return ""


class OpenAIAgents:
    incremental = True

    def __init__(self, streamed):
        self.name = f"openai-agents{'-streamed' * streamed}"
        self.streamed = streamed

    def agent(self, bus, script, tools=(), *, instructions=None, **options):
        return OpenAIAgent(self.streamed, bus, script, tools, instructions, options)


DRIVERS = [OpenAIAgents(streamed) for streamed in (False, True)]
