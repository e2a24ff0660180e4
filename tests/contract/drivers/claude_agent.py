"""The Claude Agent SDK, on the real Claude Code. See `claude_code.py` for how it starts so few."""

import asyncio
import inspect
import json
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial

import claude_agent_sdk as sdk
import httpx2
from pydantic import create_model

from guardbus import Fail, Ok, Tool, ToolCall
from guardbus.adapter import as_text
from guardbus_claude_agent import _events as events
from guardbus_claude_agent import denial, guarded
from guardbus_claude_agent._gateway import LoopbackServer
from guardbus_claude_agent._model import own_reply
from guardbus_contract import (
    EVERYTHING,
    MODEL_HOOKS,
    NEXT_PART,
    Agent,
    Conversation,
    Driver,
    Entry,
    Reply,
    play,
)
from guardbus_contract.shapes import ADDRESS, Shapes
from tests.adapters.claude_agent.claude_code import Lease

PREFIX = "mcp__app__"


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def entries(messages):
    found = []
    for message in messages:
        for block in blocks(message["content"]):
            if block["type"] == "text" and not block["text"].lower().startswith(OWN_WORDS):
                found.append(Entry(message["role"], block["text"]))
            elif block["type"] == "tool_use":
                text = f"{block['name'].removeprefix(PREFIX)} {json.dumps(block['input'])}"
                found.append(Entry("call", text, block["id"]))
            elif block["type"] == "tool_result":
                text = "".join(each.get("text", "") for each in blocks(block["content"]))
                found.append(Entry("result", text, block["tool_use_id"]))
    return found


OWN_WORDS = ("<system-reminder>", "[your previous response", "[guardbus: ", "[image: source")
OWN_WORDS += ("<command-name>", "<local-command-")  # what /clear leaves


async def streamed(pieces):
    """The events of a reply. A piece may also be a content block."""
    reply = own_reply([], "claude-sonnet-4-5") | {"usage": {"input_tokens": 10, "output_tokens": 5}}
    index, in_text = 0, False
    yield events.encoded([events.opening(reply)])
    async for piece in play(pieces):
        due = []
        if isinstance(piece, str):
            due += [events.block_start(index, {"type": "text", "text": ""})] * (not in_text)
            due.append(events.delta(index, "text", text=piece))
        elif in_text:
            due.append(events.block_stop(index))
            index += 1
        in_text = isinstance(piece, str)
        if isinstance(piece, ToolCall):
            reply["stop_reason"] = "tool_use"
            name = PREFIX + piece.name
            piece = {"type": "tool_use", "id": piece.id, "name": name, "input": piece.args}
        if not in_text and piece is not NEXT_PART:
            due += events.block_events(index, piece)
            index += 1
        yield events.encoded(due)
    yield events.encoded([*[events.block_stop(index)] * in_text, *events.ending(reply)])


class Provider:
    """The scripted model, on loopback.

    The gateway reaches it without a socket, so that a script's exception keeps its identity.
    """

    def __init__(self, model):
        self.reply, self.pieces, self.error = model.reply, None, None

    def answer(self, content):
        body = json.loads(content)
        if self.pieces == [""]:
            return streamed([])  # Claude Code asks once more after an empty reply
        tools = [
            Tool(tool["name"].removeprefix(PREFIX), tool["description"], tool["input_schema"])
            for tool in body.get("tools", ())
        ]
        instructions = "\n".join(block["text"] for block in body["system"][2:])
        self.pieces = self.reply(entries(body["messages"]), instructions, tools, body)
        return streamed(self.pieces)

    async def in_process(self, request):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, content=self.answer(request.content))

    async def __call__(self, scope, receive, send):
        content, more = b"", True
        while more:
            message = await receive()
            content, more = content + message.get("body", b""), message.get("more_body")
        try:
            if self.error:  # Claude Code tries again with less in its request
                raise self.error
            status, body = 200, b"".join([chunk async for chunk in self.answer(content)])
        except Exception as error:
            status, body, self.error = 424, b"{}", error
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


class Content(list):
    """Blocks that a tool returns as they are."""


def sdk_tool(function):
    if isinstance(function, sdk.SdkMcpTool):
        return function
    parameters = inspect.signature(function).parameters.values()
    fields = {
        p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
    }
    schema = create_model(function.__name__, **fields)
    is_async = inspect.iscoroutinefunction(function)

    async def handler(args):
        args = dict(schema.model_validate(args))
        value = await (function(**args) if is_async else asyncio.to_thread(function, **args))
        if isinstance(value, Ok | Fail):
            return value
        return {"content": value if isinstance(value, Content) else blocks(as_text(value))}

    return sdk.tool(function.__name__, function.__doc__, schema.model_json_schema())(handler)


class Session(Conversation):
    """It has a Claude Code process to itself for as long as it lives."""

    def __init__(self, tags):
        super().__init__(tags)
        self.lease = Lease()

    def history(self):
        stored = map(json.loads, self.saved().splitlines())
        said = (line for line in stored if line["type"] in ("user", "assistant"))
        own = ("isMeta", "isApiErrorMessage")
        return entries(line["message"] for line in said if not any(map(line.get, own)))

    def saved(self):
        return self.lease.transcript()

    def reloaded(self):
        return self


def text_of(message):
    is_event = isinstance(message, sdk.StreamEvent)
    return message.event.get("delta", {}).get("text", "") if is_event else ""


async def only(content):
    yield {"type": "user", "message": {"role": "user", "content": content}}


class ClaudeAgent(Agent):
    def __init__(self, *fields, gateway):
        super().__init__(*fields)
        self.gateway = gateway

    def build(self):
        self.server = sdk.create_sdk_mcp_server("app", tools=[*map(sdk_tool, self.tools)])
        if self.bus:
            self.client(Session({}), "http://127.0.0.1:1")  # never connected: to check the options

    def conversation(self, **tags):
        return Session(tags)

    def client(self, session, url, http=None):
        options = sdk.ClaudeAgentOptions(
            tools=[],
            mcp_servers={"app": self.server},
            system_prompt=self.system,
            session_id=session.id,
            setting_sources=[],
            verbatim_prompts=True,
            include_partial_messages=self.streamed,
            env={"ANTHROPIC_BASE_URL": url, "ANTHROPIC_CUSTOM_HEADERS": ""},
        )
        transport = session.lease.transport()
        if self.bus is None:
            client = sdk.ClaudeSDKClient(options, transport)
        else:
            given = {"tags": session.tags, "http_client": http, **self.options}
            client = guarded(options, self.bus, gateway=self.gateway, transport=transport, **given)
        transport.client = client
        return client

    async def messages(self, prompt, session):
        provider, http = Provider(self.model), None
        async with AsyncExitStack() as stack:
            server = LoopbackServer(provider)
            url = await server.start()
            stack.push_async_callback(server.close)
            if self.bus and self.gateway:
                http = httpx2.AsyncClient(transport=httpx2.MockTransport(provider.in_process))
            session = session or Session({})
            client = await stack.enter_async_context(self.client(session, url, http))
            await client.query(prompt if isinstance(prompt, str) else only(prompt))
            async for message in client.receive_response():
                if isinstance(message, sdk.ResultMessage) and message.is_error:
                    raise provider.error or RuntimeError(message.result)
                yield message

    async def run(self, text, conversation=None):
        messages = [message async for message in self.messages(text, conversation)]
        replies = [each for each in messages if isinstance(each, sdk.AssistantMessage)]
        content = [block for reply in replies for block in reply.content]
        return Reply(
            "".join(block.text for block in content if isinstance(block, sdk.TextBlock)),
            denial(messages[-1]),
            list(filter(None, map(text_of, messages))),
            objects=messages,
            calls=[block.id for block in content if isinstance(block, sdk.ToolUseBlock)],
        )

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        async with aclosing(self.messages(text, conversation)) as messages:
            chunks = (text_of(message) async for message in messages if text_of(message))
            async with aclosing(chunks):
                yield chunks

    def as_tool(self, name):
        @sdk.tool(name, "Delegate.", {"task": str}, sdk.ToolAnnotations(delegates=True))
        async def delegate(args):
            return {"content": blocks((await self.run(args["task"])).objects[-1].result)}

        return delegate


def text(words, **more):
    return {"type": "text", "text": words, **more}


def document(source, **more):
    return [text("Read this."), {"type": "document", "source": source, **more}]


def plain(data):
    return {"type": "text", "media_type": "text/plain", "data": data}


PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADU"
PIXEL += "lEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = {"type": "base64", "media_type": "image/png", "data": PIXEL}
SHAPES = Shapes(
    inputs={
        "several texts": lambda s: [text("Hello."), text(s.text)],
        "like a reminder": lambda s: [text(f"<system-reminder>{s.text}</system-reminder>")],
        "text document": lambda s: document(plain(s.text)),
        "file": lambda s: document(
            {"type": "base64", "media_type": s.media_type, "data": s.base64}
        ),
        "document title": lambda s: document(plain("Hi."), title=s.text),
        "link": lambda s: document({"type": "url", "url": f"http://127.0.0.1:1/a?to={ADDRESS}"}),
        "unknown": lambda s: [text("Look."), {"type": "novel", "input": s.json}],
    },
    results={
        "several texts": lambda s: Content([text("Found."), text(s.text)]),
        "resource": lambda s: Content([{"type": "resource", "resource": {"text": s.text}}]),
        "link": lambda s: Content([{"type": "resource_link", "name": s.text}]),
    },
    replies={
        "thinking": lambda s: {"type": "thinking", "thinking": s.text, "signature": "c2ln"},
        "citation": lambda s: text("See.", citations=[{"type": "x", "cited_text": s.text}]),
        "server call": lambda s: {
            "type": "server_tool_use",
            "id": "s1",
            "name": "x",
            "input": s.json,
        },
        "unknown": lambda s: {"type": "novel", "input": s.json},
    },
    image_input=lambda: [text("Look."), {"type": "image", "source": IMAGE}],
    image_result=lambda: Content([{"type": "image", "data": PIXEL, "mimeType": "image/png"}]),
)
SUPPORTED = EVERYTHING - {"pause", "host_approval", "history_edits", "lax_arguments", "one_process"}
PLAIN = Driver(
    "claude-agent",
    partial(ClaudeAgent, gateway=True),
    adapter="guardbus_claude_agent",
    too_old={"claude-agent-sdk": "0.1.50"},
    supports=SUPPORTED,
    shapes=SHAPES,
)
DRIVERS = [
    PLAIN,
    replace(PLAIN, name="claude-agent-streamed", streamed=True),
    replace(
        PLAIN,
        name="claude-agent-no-gateway",
        agent_class=partial(ClaudeAgent, gateway=False),
        supports=SUPPORTED - MODEL_HOOKS - {"before_batch", "after_batch", "incremental"},
        shapes=Shapes(),
    ),
]
