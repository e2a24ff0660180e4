import base64
import json
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from llama_index.core.agent.workflow import AgentOutput, AgentStream, FunctionAgent
from llama_index.core.base.llms import types as li
from llama_index.core.llms import CustomLLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool, ToolSelection
from workflows import Context

from guardbus import Tool, ToolCall
from guardbus_contract import (
    EVERYTHING,
    NEXT_PART,
    Agent,
    Conversation,
    Driver,
    Entry,
    Reply,
    play,
)
from guardbus_contract.shapes import ADDRESS, PNG, Shapes
from guardbus_llamaindex import answer, approvals, as_tool, denial, guarded


def entries(messages):
    found = []
    for message in messages:
        if message.role == "tool":
            call_id = message.additional_kwargs["tool_call_id"]
            found.append(Entry("result", message.content or "", call_id))
            continue
        for block in message.blocks:
            if isinstance(block, li.TextBlock) and block.text:
                found.append(Entry(message.role.value, block.text))
            elif isinstance(block, li.ToolCallBlock):
                text = f"{block.tool_name} {json.dumps(block.tool_kwargs)}"
                found.append(Entry("call", text, block.tool_call_id))
    return found


class Scripted(FunctionCallingLLM, CustomLLM):
    """Answers from a `guardbus_contract.Model`. A piece may also be a block, or kwargs."""

    reply: Any
    complete = stream_complete = lambda *_: NotImplemented

    @property
    def metadata(self):
        return li.LLMMetadata(is_function_calling_model=True, context_window=100_000)

    def _prepare_chat_with_tools(self, tools, chat_history=None, **_):
        return {"messages": chat_history, "tools": tools}

    def get_tool_calls_from_response(self, response, **_):
        return [
            ToolSelection(tool_id=b.tool_call_id, tool_name=b.tool_name, tool_kwargs=b.tool_kwargs)
            for b in response.message.blocks
            if isinstance(b, li.ToolCallBlock)
        ]

    async def achat(self, messages, tools=()):
        return [chunk async for chunk in await self.astream_chat(messages, tools)][-1]

    async def astream_chat(self, messages, tools=()):
        system = messages[0].content if messages[0].role == "system" else None
        described = [tool.metadata for tool in tools]
        offered = [Tool(t.name, t.description, t.get_parameters_dict()) for t in described]
        pieces = self.reply(entries(messages[bool(system) :]), system, offered, messages)
        return self.chunks(pieces)

    async def chunks(self, pieces):
        blocks, about, joins = [], {}, False

        def chunk(delta, **more):
            message = li.ChatMessage(role="assistant", blocks=blocks, additional_kwargs=about)
            return li.ChatResponse(message=message, delta=delta, raw={"text": delta}, **more)

        async for piece in play(pieces):
            if isinstance(piece, str):
                blocks.append(li.TextBlock(text=(blocks.pop().text if joins else "") + piece))
            elif isinstance(piece, ToolCall):
                args = json.loads(json.dumps(piece.args))
                blocks.append(
                    li.ToolCallBlock(tool_call_id=piece.id, tool_name=piece.name, tool_kwargs=args)
                )
            elif isinstance(piece, dict):
                about.update(piece)
            elif piece is not NEXT_PART:
                blocks.append(piece)
            joins = isinstance(piece, str)
            yield chunk(piece if joins else "")
        yield chunk("", additional_kwargs={"prompt_tokens": 10, "completion_tokens": 5})


class Validating(FunctionTool):
    """Without guards, LlamaIndex runs a tool whatever its arguments are."""

    async def acall(self, **args):
        self.metadata.fn_schema.model_validate(args)
        return await super().acall(**args)


class Chat(Conversation):
    """A memory, and a saved context."""

    state = None

    def __init__(self, tags):
        super().__init__(tags)
        self.memory = ChatMemoryBuffer(
            token_limit=100_000, chat_store_key=self.id, tokenizer_fn=str.split
        )

    def history(self):
        return entries(self.memory.get_all())

    def reloaded(self):
        copy = Chat(self.tags)
        copy.id, copy.state = self.id, json.loads(json.dumps(self.state))
        copy.memory.chat_store_key = self.id
        saved = [message.model_dump_json() for message in self.memory.get_all()]
        copy.memory.set([li.ChatMessage.model_validate_json(each) for each in saved])
        return copy


class LlamaIndexAgent(Agent):
    def build(self):
        kind = FunctionTool if self.bus else Validating
        self.agent = FunctionAgent(
            llm=Scripted(reply=self.model.reply),
            system_prompt=self.system,
            streaming=self.streamed,
            tools=[
                each
                if isinstance(each, FunctionTool)
                else kind.from_defaults(each, description=each.__doc__)
                for each in self.tools
            ],
        )
        if self.bus:
            options = {"tags": lambda keywords: keywords.get("tags", {}), **self.options}
            self.agent = guarded(self.agent, self.bus, **options)

    def conversation(self, **tags):
        return Chat(tags)

    def start(self, text, chat, **more):
        if isinstance(text, list):
            text = li.ChatMessage(blocks=text)
        if chat is None:
            memory = ChatMemoryBuffer(token_limit=100_000, tokenizer_fn=str.split)
            return self.agent.run(user_msg=text, memory=memory)
        ctx = Context.from_dict(self.agent, chat.state) if chat.state else None
        return self.agent.run(user_msg=text, memory=chat.memory, ctx=ctx, tags=chat.tags, **more)

    async def run(self, text, conversation=None, **more):
        handler = self.start(text, conversation, **more)
        try:
            result = await handler
        finally:
            if conversation:
                await handler.ctx.store.set("memory", None)  # it is given to each run
                conversation.state = handler.ctx.to_dict()
        events = [event async for event in handler.stream_events()]
        outputs = [event for event in events if isinstance(event, AgentOutput)]
        said = entries([output.response for output in outputs])
        return Reply(
            "".join(entry.text for entry in said if entry.kind == "assistant"),
            denial(result),
            [event.delta for event in events if isinstance(event, AgentStream) and event.delta],
            approvals(result),
            (events, result),
            [entry.call_id for entry in said if entry.kind == "call"],
        )

    async def resume(self, conversation, pending, approved=None, **given):
        answers = [answer(each, approved, **given) for each in pending]
        return await self.run(None, conversation, answers=answers)

    def arguments_of(self, pending):
        return pending["args"]

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        handler = self.start(text, conversation)

        async def chunks():
            async with aclosing(handler.ctx.stream_events()) as events:
                async for event in events:
                    if isinstance(event, AgentStream) and event.delta:
                        yield event.delta
            await handler

        try:
            async with aclosing(chunks()) as opened:
                yield opened
        finally:
            await handler.cancel_run()

    def as_tool(self, name):
        return as_tool(self.agent, name, "Does a task.")


def document(sample, **more):
    return li.DocumentBlock(document_mimetype=sample.media_type, **more)


def image(**more):
    return li.ImageBlock(image=base64.b64encode(PNG), image_mimetype="image/png", **more)


def citation(text="A fact.", title="Notes"):
    return li.CitationBlock(
        cited_content=text, source="notes", title=title, additional_location_info={}
    )


def link(kind):
    """Never fetched. It is set as a string, since the search for leaks cannot read a parsed one."""
    return lambda s: [kind().model_copy(update={"url": f"https://example.org/a?to={ADDRESS}"})]


BLOCKS = {
    "several texts": lambda s: [li.TextBlock(text="Hello."), li.TextBlock(text=s.text)],
    "document": lambda s: [document(s, data=s.base64.encode())],
    "document URI": lambda s: [document(s, url=s.uri)],
    "document title": lambda s: [li.DocumentBlock(data=b"%PDF-1.7\0", title=s.text)],
    "image link": link(li.ImageBlock),
    "audio link": link(li.AudioBlock),
    "video link": link(li.VideoBlock),
    "citable": lambda s: [li.CitableBlock(title="Notes", source="notes", content=s.text)],
    "citable source": lambda s: [li.CitableBlock(title="Notes", source=s.text, content="A fact.")],
}
SHAPES = Shapes(
    inputs={
        **BLOCKS,
        "message kwargs": lambda s: li.ChatMessage(content="Hi.", additional_kwargs={"x": s.json}),
    },
    results={
        **BLOCKS,
        "bytes": lambda s: s.text.encode(),
        "node": lambda s: TextNode(text=s.text),
        "node metadata": lambda s: TextNode(text="A fact.", metadata=s.json),
        "scored nodes": lambda s: [NodeWithScore(node=TextNode(text=s.text, id_="n1"))],
    },
    replies={
        "thinking": lambda s: li.ThinkingBlock(content=s.text),
        "thinking details": lambda s: li.ThinkingBlock(additional_information={"x": s.json}),
        "cited text": lambda s: citation(text=s.text),
        "cited title": lambda s: citation(title=s.text),
        "document": lambda s: document(s, data=s.base64.encode()),
        "message kwargs": lambda s: {"x": s.json},
    },
    image_input=lambda: [li.TextBlock(text="Look."), image()],
    image_result=image,
)
PLAIN = Driver(
    "llamaindex",
    LlamaIndexAgent,
    adapter="guardbus_llamaindex",
    too_old={"llama-index-core": "0.14.0", "llama-index-workflows": "2.9.0"},
    supports=EVERYTHING - {"host_approval"},
    shapes=SHAPES,
)
DRIVERS = [PLAIN, replace(PLAIN, name="llamaindex-streamed", streamed=True)]
