import json
from contextlib import aclosing, asynccontextmanager
from uuid import uuid4

import agents
from agents import (
    ItemHelpers,
    MessageOutputItem,
    Model,
    ModelResponse,
    Runner,
    Usage,
    function_tool,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseFunctionToolCall, ResponseTextDeltaEvent
from pydantic import BaseModel

from guardbus import Tool, ToolCall
from guardbus.adapter import thaw
from guardbus_contract import NEXT_PART, Agent, Conversation, Driver, Entry, Reply, play
from guardbus_openai_agents import GuardedRunner, answer, approval_request, denial
from tests.adapters.openai_agents.shapes import SHAPES

USAGE = {"requests": 1, "input_tokens": 10, "output_tokens": 5, "total_tokens": 15}


def entries(items):
    found = []
    for item in items:
        if item.get("type") == "function_call":
            arguments = json.dumps(json.loads(item["arguments"]))
            found.append(Entry("call", f"{item['name']} {arguments}", item["call_id"]))
        elif item.get("type") == "function_call_output":
            found.append(Entry("result", "\n".join(texts(item["output"])), item["call_id"]))
        elif "role" in item:
            found += [Entry(item["role"], text) for text in texts(item["content"])]
    return found


def texts(content):
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content if part.get("text")]


class ContractModel(Model):
    def __init__(self, reply):
        self.reply = reply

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
        ending = ScriptedModel([ModelStep([], Usage(**USAGE))])
        *_, completed = [event async for event in ending.stream_response(*request, **options)]
        completed.response.output = output_of(pieces)
        yield completed

    def pieces(self, instructions, input, tools):
        offered = [Tool(tool.name, tool.description, tool.params_json_schema) for tool in tools]
        return play(self.reply(entries(input), instructions, offered, input))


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
        function_call(piece.name, json.dumps(thaw(piece.args)), call_id=piece.id)
        for piece in pieces
        if isinstance(piece, ToolCall)
    ]
    items = [piece for piece in pieces if isinstance(piece, BaseModel)]
    return [*items, message, *calls] if any(texts) or not calls else [*items, *calls]


class Session(Conversation):
    """A session, with the saved state of a run that has paused in it."""

    session_settings = None

    def __init__(self, tags):
        super().__init__(tags)
        self.session_id = self.id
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


class Task(BaseModel):
    task: str


class OpenAIAgent(Agent):
    def build(self):
        self.runner = GuardedRunner(self.bus, **self.options) if self.bus else Runner
        self.agent = agents.Agent(
            "agent",
            model=ContractModel(self.model.reply),
            instructions=self.system,
            tools=[
                function_tool(
                    t, strict_mode=False, needs_approval=t.__name__ in self.needs_approval
                )
                if callable(t)
                else t
                for t in self.tools
            ],
        )

    def conversation(self, **tags):
        return Session(tags)

    def run_options(self, conversation):
        tags = {"tags": conversation.tags} if conversation and conversation.tags else {}
        return {"session": conversation, "max_turns": 50, **tags}

    async def run(self, input, conversation=None, *, earlier=0):
        events, options = [], self.run_options(conversation)
        if self.streamed:
            result = self.runner.run_streamed(self.agent, input, **options)
            events = [event async for event in result.stream_events()]
        else:
            result = await self.runner.run(self.agent, input, **options)
        pending = []
        if result.interruptions:
            state = result.to_state()
            conversation.paused = state.to_string(), len(result.new_items)
            pending = [(i.call_id, approval_request(state, i)) for i in result.interruptions]
        said = [i for i in result.new_items[earlier:] if isinstance(i, MessageOutputItem)]
        deny = None if self.runner is Runner else denial(result)
        chunks = [chunk for event in events if (chunk := text_of(event))]
        shown = [event.item for event in events if event.type == "run_item_stream_event"]
        raws = [item.raw_item for item in shown or result.new_items]
        calls = [raw.call_id for raw in raws if isinstance(raw, ResponseFunctionToolCall)]
        text = ItemHelpers.text_message_outputs(said)
        return Reply(text, deny, chunks, pending, (events, result), calls)

    async def resume(self, conversation, pending, approved=None, **given):
        saved, earlier = conversation.paused
        state = await self.runner.load_state(self.agent, saved)
        waiting = {item.call_id: item for item in state.get_interruptions()}
        for each in pending:
            answer(state, each if approved is None else waiting[each[0]], approved, **given)
        return await self.run(state, conversation, earlier=earlier)

    def arguments_of(self, pending):
        return pending[1].call.args

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        stream = self.runner.run_streamed(self.agent, text, **self.run_options(conversation))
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


DRIVERS = [
    Driver(
        f"openai-agents{'-streamed' * streamed}",
        OpenAIAgent,
        adapter="guardbus_openai_agents",
        too_old={"openai-agents": "0.24.0"},
        streamed=streamed,
        shapes=SHAPES,
    )
    for streamed in (False, True)
]
