"""Runs a real agent in each of LangGraph's ways, and keeps everything that the caller gets."""

import asyncio
import re
from dataclasses import dataclass, field

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from guardbus import Bus, Deny, Guard, HoldBack, Rewrite
from guardbus_langchain import middleware
from guardbus_langchain.testing import ScriptedModel

MODES = ["invoke", "ainvoke", "stream", "astream", "events"]
STREAM_MODES = ["values", "updates", "messages", "custom", "tools", "tasks", "checkpoints", "debug"]
SECRET = "swordfish"
NO = Deny("no", "Not allowed.")
THREAD = {"configurable": {"thread_id": "t-1"}}


class Redact(Guard):
    """Replaces the secret on the hooks named, and streams replies through a gate."""

    def __init__(self, *hooks):
        self.hooks = {*hooks, "gate"} if {"after_model", "on_output"} & {*hooks} else {*hooks}

    def uses_hook(self, hook):
        return hook in self.hooks

    def _judge(self, event, run):
        changed = event.map_text(lambda text: text.replace(SECRET, "[X]"))
        return None if changed is event else Rewrite(changed)

    on_input = on_memory = before_model = after_model = on_output = after_tool = _judge

    def gate(self, run):
        return HoldBack(SECRET, replace="[X]")


class Forbid(Redact):
    def _judge(self, event, run):
        return NO if any(SECRET in text for text in event.texts()) else None

    on_input = on_memory = before_model = after_model = on_output = after_tool = _judge

    def gate(self, run):
        return HoldBack(SECRET)


class Ends(Guard):
    def __init__(self):
        self.outcomes = []
        self.starts = 0

    def on_start(self, run):
        self.starts += 1

    async def on_end(self, outcome, run):
        await asyncio.sleep(0)
        self.outcomes.append(outcome)


class Overhear(BaseCallbackHandler):
    """A callback handler of the application's."""

    run_inline = True

    def __init__(self, heard):
        for event in ("llm_new_token", "llm_end", "llm_error", "tool_end", "tool_error"):
            setattr(self, f"on_{event}", lambda *args, **kwargs: heard.append((args, kwargs)))


@dataclass
class Got:
    everything: list = field(default_factory=list)
    chunks: list = field(default_factory=list)
    result: dict | None = None

    @property
    def text(self):
        return "".join(chunk.text for chunk in self.chunks)

    @property
    def reply(self):
        return self.result["messages"][-1].text

    def take(self, item):
        self.everything.append(item)
        kind, payload = item
        if kind == "values":
            self.result = payload
        elif kind == "messages" and isinstance(payload[0], AIMessage):
            self.chunks.append(payload[0])

    def take_event(self, event):
        self.everything.append(event)
        if event["event"] == "on_chat_model_stream":
            self.chunks.append(event["data"]["chunk"])
        elif event["event"] == "on_chain_end" and not event["parent_ids"]:
            self.result = event["data"]["output"]


async def run(agent, inputs, mode="ainvoke", config=THREAD, got=None):
    got = got or Got()
    if isinstance(inputs, str):
        inputs = {"messages": [{"role": "user", "content": inputs}]}
    config = {"callbacks": [Overhear(got.everything)], **config}

    def stream():
        for item in agent.stream(inputs, config, stream_mode=STREAM_MODES):
            got.take(item)

    if mode == "invoke":
        got.result = await asyncio.to_thread(agent.invoke, inputs, config)
    elif mode == "ainvoke":
        got.result = await agent.ainvoke(inputs, config)
    elif mode == "stream":
        await asyncio.to_thread(stream)
    elif mode == "astream":
        async for item in agent.astream(inputs, config, stream_mode=STREAM_MODES):
            got.take(item)
    else:
        async for event in agent.astream_events(inputs, config):
            got.take_event(event)
    return got


def build(guards, script, tools=(), *, before=(), after=(), options=None, **agent_options):
    """An agent behind `guards`, which may be a bus, and its model."""
    bus = guards if isinstance(guards, Bus) else Bus(guards)
    model = script if hasattr(script, "bind_tools") else ScriptedModel(script)
    stack = [*before, middleware(bus, **(options or {})), *after]
    agent_options.setdefault("checkpointer", InMemorySaver())
    return create_agent(model, list(tools), middleware=stack, **agent_options), model


def stored(agent, config=THREAD):
    return agent.get_state(config).values.get("messages", [])


def texts(messages):
    return [message.text for message in messages]


def holds(value, secret=SECRET):
    """Whether `secret` is anywhere in the data of `value`."""
    pending, seen = [value], {}
    while pending:
        item = pending.pop()
        if id(item) in seen or callable(item):
            continue
        seen[id(item)] = item
        if isinstance(item, str):
            if re.search(secret, item):
                return True
        elif isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, (list, tuple, set)):
            pending += item
        else:
            pending += getattr(item, "__dict__", {}).values()
            pending += [getattr(item, name, None) for name in getattr(item, "__slots__", ())]
            if isinstance(item, BaseException):
                pending += [item.args, item.__cause__, item.__context__]
    return False
