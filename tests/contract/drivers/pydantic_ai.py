import json
from contextlib import asynccontextmanager
from dataclasses import replace

import pydantic_ai as ai
from pydantic_ai import messages as m
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError
from pydantic_ai.models import Model, StreamedResponse

from guardbus import Tool, ToolCall
from guardbus_contract import NEXT_PART, Agent, Conversation, Driver, Entry, Reply, play
from guardbus_contract.shapes import ADDRESS, PNG, Shapes
from guardbus_pydantic_ai import answer, capability, denial

ROLES = {m.SystemPromptPart: "system", m.UserPromptPart: "user", m.TextPart: "assistant"}


def entries(messages):
    found = []
    for part in (part for message in messages for part in message.parts):
        if type(part) in ROLES:
            items = [part.content] if isinstance(part.content, str) else part.content
            texts = [getattr(item, "content", item) for item in items]
            found += [Entry(ROLES[type(part)], t) for t in texts if t and isinstance(t, str)]
        elif isinstance(part, m.ToolCallPart):
            text = f"{part.tool_name} {json.dumps(part.args_as_dict())}"
            found.append(Entry("call", text, part.tool_call_id))
        elif isinstance(part, m.ToolReturnPart):
            text = part.model_response_str(wrap_if_error=False)
            found.append(Entry("result", text, part.tool_call_id))
    return found


class Playing(StreamedResponse):
    model_name = provider_name = "scripted"
    provider_url = None
    timestamp = m.ModelResponse([]).timestamp

    def __init__(self, parameters, pieces):
        super().__init__(parameters)
        self.pieces = pieces

    async def _get_event_iterator(self):
        parts, number = self._parts_manager, 0
        self._usage = ai.RequestUsage(input_tokens=10, output_tokens=5)
        async for piece in play(self.pieces):
            if isinstance(piece, str):
                for event in parts.handle_text_delta(vendor_part_id=number, content=piece):
                    yield event
                continue
            number += 1
            if isinstance(piece, ToolCall):
                piece = m.ToolCallPart(piece.name, json.dumps(piece.args), piece.id)
            if piece is not NEXT_PART:
                yield parts.handle_part(vendor_part_id=None, part=piece)

    async def close_stream(self):
        pass


class Scripted(Model):
    """Answers from a `guardbus_contract.Model`. A piece may also be a part of a response."""

    model_name = system = "scripted"

    def __init__(self, script):
        super().__init__()
        self.reply = script.reply

    async def request(self, messages, settings, parameters):
        async with self.request_stream(messages, settings, parameters) as stream:
            async for _ in stream:
                pass
        return stream.get()

    @asynccontextmanager
    async def request_stream(self, messages, settings, parameters, run_context=None):
        _, parameters = self.prepare_request(settings, parameters)
        offered = parameters.function_tools
        tools = [Tool(t.name, t.description, t.parameters_json_schema) for t in offered]
        instructions = m.InstructionPart.join(parameters.instruction_parts or [])
        yield Playing(parameters, self.reply(entries(messages), instructions, tools, messages))


class TellsTheModel(AbstractCapability):
    """Without this, a tool's exception ends the run."""

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        try:
            return await handler(args)
        except (ai.ApprovalRequired, ai.CallDeferred, ToolRetryError, ToolFailedError):
            raise
        except Exception as error:
            raise ai.ToolFailed(str(error)) from None


class History(Conversation):
    messages = ()
    stored = None

    def history(self):
        return entries(self.messages)

    def reloaded(self):
        copy = History(self.tags)
        saved = m.ModelMessagesTypeAdapter.dump_json(list(self.messages))
        copy.id, copy.messages = self.id, m.ModelMessagesTypeAdapter.validate_json(saved)
        return copy


def text_of(event):
    if isinstance(event, m.PartStartEvent) and isinstance(event.part, m.TextPart):
        return event.part.content
    if isinstance(event, m.PartDeltaEvent) and isinstance(event.delta, m.TextPartDelta):
        return event.delta.content_delta
    return ""


class PydanticAgent(Agent):
    def build(self):
        options = {"tags": lambda ctx: ctx.deps, **self.options}
        self.agent = ai.Agent(
            Scripted(self.model),
            instructions=self.system,
            output_type=[str, None, ai.DeferredToolRequests],
            retries=3,
            tools=[
                ai.Tool(each, requires_approval=each.__name__ in self.needs_approval)
                if callable(each)
                else each
                for each in self.tools
            ],
            capabilities=[
                TellsTheModel(),
                *([capability(self.bus, **options)] if self.bus else []),
            ],
        )

    def conversation(self, **tags):
        return History(tags)

    def arguments(self, history):
        return {
            "message_history": history.messages,
            "conversation_id": history.id,
            "deps": history.tags,
        }

    async def run(self, text, conversation=None, **more):
        history, events = conversation or History({}), []
        with ai.capture_run_messages() as captured:
            try:
                if self.streamed:
                    arguments = {**self.arguments(history), **more}
                    async with self.agent.run_stream_events(text, **arguments) as stream:
                        events = [event async for event in stream]
                    result = events[-1].result
                else:
                    result = await self.agent.run(text, **self.arguments(history), **more)
            finally:
                history.messages = list(captured) or history.messages
        history.messages, history.stored = result.all_messages(), result.conversation
        new = entries(result.new_messages())
        said = "".join(entry.text for entry in new if entry.kind == "assistant")
        output, pending = result.output, []
        if isinstance(output, ai.DeferredToolRequests):
            pending = output.approvals
        shown = [event.part for event in events if isinstance(event, m.PartStartEvent)]
        calls = [part.tool_call_id for part in shown if isinstance(part, m.ToolCallPart)]
        return Reply(
            said or ("" if pending else output or ""),
            denial(result),
            list(filter(None, map(text_of, events))),
            pending,
            (events, result),
            calls if self.streamed else [entry.call_id for entry in new if entry.kind == "call"],
        )

    async def resume(self, conversation, pending, approved=None, **given):
        results = ai.DeferredToolResults()
        for each in pending:
            results.update(answer(each, approved, **given))
        return await self.run(None, conversation, deferred_tool_results=results)

    def arguments_of(self, pending):
        return pending.args

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        arguments = self.arguments(conversation or History({}))
        async with self.agent.run_stream_events(text, **arguments) as events:
            chunks = (text_of(event) async for event in events if text_of(event))
            yield chunks
            await chunks.aclose()

    def as_tool(self, name):
        async def delegate(task: str) -> str:
            return (await self.agent.run(task, deps={})).output

        return ai.Tool(delegate, name=name, metadata={"delegates": True})


def file(sample, **more):
    return m.BinaryContent(sample.file, media_type=sample.media_type, **more)


def image(**more):
    return m.BinaryImage(PNG, media_type="image/png", **more)


def cited(source):
    return m.TextPart("See this.", citations=[m.Citation([source])])


CONTENTS = {
    "several texts": lambda s: ["Hello.", m.CachePoint(), s.text],
    "text content": lambda s: [m.TextContent(s.text)],
    "text metadata": lambda s: [m.TextContent("Hello.", metadata=s.json)],
    "structured": lambda s: [m.StructuredContent(s.json)],
    "file": lambda s: ["Read this.", file(s)],
    "file name": lambda s: ["Look.", image(identifier=s.text)],
    "vendor metadata": lambda s: ["Look.", image(vendor_metadata=s.json)],
    "data URI": lambda s: ["Read this.", m.DocumentUrl(s.uri, media_type=s.media_type)],
    "image link": lambda s: ["Look.", m.ImageUrl(f"https://example.org/a.png?to={ADDRESS}")],
    "audio link": lambda s: ["Listen.", m.AudioUrl(f"https://example.org/a?to={ADDRESS}")],
    "video link": lambda s: ["Watch.", m.VideoUrl(f"https://example.org/a.mp4?to={ADDRESS}")],
    "upload": lambda s: ["Read.", m.UploadedFile("file-1", "openai", identifier=s.text)],
}
SHAPES = Shapes(
    inputs=CONTENTS,
    results={
        **{
            f"content: {name}": lambda s, shape=shape: m.ToolReturn("Found.", content=shape(s))
            for name, shape in CONTENTS.items()
        },
        "file": file,
        "files and data": lambda s: [s.json, image()],
        "file in a list": lambda s: ["Found.", file(s)],
        "file in a dict": lambda s: {"attached": [file(s)]},
        "bytes": lambda s: s.file,
        "return value": lambda s: m.ToolReturn(s.json),
        "metadata": lambda s: m.ToolReturn("Found.", metadata=s.json),
    },
    replies={
        "thinking": lambda s: m.ThinkingPart(s.text, signature="c2ln", provider_name="scripted"),
        "details": lambda s: m.TextPart("Hi.", provider_name="x", provider_details={"x": s.json}),
        "web citation": lambda s: cited(m.WebCitationSource("https://example.org", title=s.text)),
        "excerpt": lambda s: cited(m.DocumentCitationSource(excerpts=[s.text])),
        "file": lambda s: m.FilePart(file(s)),
        "native call": lambda s: m.NativeToolCallPart("web_search", json.dumps(s.json)),
        "native result": lambda s: m.NativeToolReturnPart("web_search", s.json),
        "compaction": lambda s: m.CompactionPart(s.text),
        "speech": lambda s: m.SpeechPart(speaker="assistant", transcript=s.text),
    },
    image_input=lambda: ["Look.", image()],
    image_result=image,
)
PLAIN = Driver(
    "pydantic-ai",
    PydanticAgent,
    adapter="guardbus_pydantic_ai",
    too_old={"pydantic-ai-slim": "2.60.0"},
    shapes=SHAPES,
)
DRIVERS = [PLAIN, replace(PLAIN, name="pydantic-ai-streamed", streamed=True)]
