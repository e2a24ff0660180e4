"""Two partial hosts with no framework, on which the rules about missing features are exercised.

The first can only buffer, and has no pause, sessions or sub-agents. The second also has no seam
at the model, and calls back before and after a tool instead of wrapping it.
"""

import asyncio
import inspect
import json
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial

from pydantic import ValidationError, create_model

from guardbus import (
    Bus,
    Input,
    Memory,
    Message,
    ModelCall,
    ModelResult,
    Tool,
    ToolCall,
    ToolReply,
    Usage,
)
from guardbus.adapter import (
    Arguments,
    Host,
    NotStarted,
    Options,
    Turn,
    as_text,
    in_thread,
    request_changes,
    thaw,
)
from guardbus_contract import (
    EVERYTHING,
    MODEL_HOOKS,
    Agent,
    Conversation,
    Driver,
    Entry,
    Reply,
    play,
)
from guardbus_contract.support import allows, hooked

BASE = EVERYTHING - {"incremental", "pause", "host_approval", "tool_retry", "sub_agents"}
BASE -= {"sessions", "text_parts"}
NO_SEAM = MODEL_HOOKS | {"before_batch", "after_batch", "around_tool"}


def entries(messages):
    found = []
    for message in messages:
        found += [Entry(message.role, part) for part in message.parts if part]
        for call in message.tool_calls:
            found.append(Entry("call", f"{call.name} {json.dumps(thaw(call.args))}", call.id))
        found += [Entry("result", reply.text, reply.call_id) for reply in message.tool_replies]
    return found


def schema_of(function):
    fields = {
        name: (each.annotation, ... if each.default is each.empty else each.default)
        for name, each in inspect.signature(function).parameters.items()
    }
    return create_model(function.__name__, **fields)


class Log(Conversation):
    """What runs have stored. No later run reads it."""

    messages = ()

    def history(self):
        return entries(self.messages)


class LoopAgent(Agent):
    def __init__(self, *fields, lacks):
        super().__init__(*fields)
        self.lacks = lacks

    def build(self):
        host = Host("plain_loop", lacks=self.lacks, can_pause=False, spawn=asyncio.create_task)
        self.settings = Options(
            self.bus or Bus([hooked(on_start=allows)]), host=host, **self.options
        )
        self.functions = {tool.__name__: (tool, schema_of(tool)) for tool in self.tools}
        self.described = [
            Tool(name, tool.__doc__, schema.model_json_schema())
            for name, (tool, schema) in self.functions.items()
        ]

    def conversation(self, **tags):
        return Log(tags)

    async def run(self, text, conversation=None):
        log, new = conversation or Log({}), []
        turn = Turn(self.settings, tags={**self.settings.tags_for(log), **log.tags})
        try:
            async with turn:
                turn.require_tools(self.described)
                await self.loop(turn, text, new)
        finally:
            if turn.stop:
                new = closed(turn, new)
            log.messages += tuple(new)
        said = [entry.text for entry in entries(new) if entry.kind == "assistant"]
        said = said or [turn.last_words] * bool(turn.stop)
        calls = [call.id for message in new for call in message.tool_calls]
        denial = turn.stop and turn.stop.verdict
        return Reply("".join(said), denial, said * self.streamed, objects=new, calls=calls)

    async def loop(self, turn, text, new):
        new += (await turn.check(Input(text))).messages
        memory = () if self.lacks else (await turn.check(Memory())).messages
        call = ModelCall(instructions=self.system or "", tools=self.described)
        while not turn.stop:
            call = replace(call, messages=[*memory, *new])
            reply = await (self.ask(call) if self.lacks else turn.model(call, self.ask))
            if reply.error:
                raise reply.error
            new.append(Message("assistant", reply.text, tool_calls=reply.tool_calls))
            if not reply.tool_calls:
                return
            for each in reply.tool_calls:
                answer = ToolReply(each.id, as_text(await self.use(turn, each)))
                new.append(Message("tool", tool_replies=[answer]))
            call = replace(call, iteration=call.iteration + 1)

    async def ask(self, call):
        request_changes(
            ModelCall(tools=self.described), call, self.described, lambda tool, *_: tool
        )
        step = self.model.reply(entries(call.messages), call.instructions, call.tools, call)
        pieces = [piece async for piece in play(step)]
        calls = [piece for piece in pieces if isinstance(piece, ToolCall)]
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        why = "tool_calls" if calls else "stop"
        return ModelResult(call, text, calls, Usage(10, 5), finish_reason=why)

    async def use(self, turn, call):
        function, schema = self.functions[call.name]
        arguments, blocking = (
            Arguments(call.args, schema),
            not inspect.iscoroutinefunction(function),
        )

        async def invoke(call):
            try:
                args = dict(schema.model_validate(thaw(call.args)))
            except ValidationError as error:
                raise NotStarted(error) from None
            return await (in_thread(function) if blocking else function)(**args)

        call = replace(call, args=arguments.args)
        if not self.lacks:
            return await turn.tool(call, invoke, blocking=blocking, accepts=arguments.accepts)
        pending = await turn.begin_tool(call, accepts=arguments.accepts)
        if pending.result:
            return pending.result
        try:
            value = await invoke(pending.call)
        except Exception as error:
            return await pending.finish(error=error)
        return await pending.finish(value)

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        async def whole():
            yield (await self.run(text, conversation)).text

        async with aclosing(whole()) as chunks:
            yield chunks


def closed(turn, messages):
    closing = turn.closing()
    kept = [
        replace(m, tool_replies=[replace(r, text=closing.results.get(r.call_id, r.text))])
        if (r := next(iter(m.tool_replies), None))
        else m
        for m in messages
    ]
    return [*kept, Message("assistant", closing.reply)] if closing.stored else []


loop = partial(Driver, adapter="plain_loop", too_old={})
DRIVERS = [
    loop("buffering", partial(LoopAgent, lacks=()), streamed=True, supports=BASE | {"tool_retry"}),
    loop("tools-only", partial(LoopAgent, lacks=NO_SEAM), supports=BASE - NO_SEAM),
]
