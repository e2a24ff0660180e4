import copy
import json
from contextlib import aclosing, asynccontextmanager
from functools import wraps
from inspect import iscoroutinefunction

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolErrorMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from guardbus import Tool, ToolCall
from guardbus_contract import NEXT_PART, Agent, Conversation, Driver, Entry, Reply
from guardbus_langchain import answer, denial, middleware
from guardbus_langchain.testing import ScriptedModel
from tests.adapters.langchain.shapes import IMAGE, Answer, shapes

KINDS = {"human": "user", "ai": "assistant", "system": "system"}


def entries(messages):
    found = []
    for message in messages:
        if message.type == "tool":
            found.append(Entry("result", message.text, message.tool_call_id))
        elif message.text:
            found.append(Entry(KINDS.get(message.type, "user"), message.text))
        for call in getattr(message, "tool_calls", ()):
            found.append(Entry("call", f"{call['name']} {json.dumps(call['args'])}", call["id"]))
    return found


def decision(review, approved, by=None, args=None, note=None):
    if args is not None:
        return {"type": "edit", "edited_action": {"name": review["name"], "args": args}}
    return {"type": "approve"} if approved else {"type": "reject", "message": note}


class Thread(Conversation):
    def __init__(self, tags):
        super().__init__(tags)
        self.saver = InMemorySaver()
        self.config = {"configurable": {"thread_id": self.id, "tags": tags}}

    def saved(self):
        """The latest checkpoint. An earlier one has the raw input, unless it was checked ahead."""
        return self.saver.get_tuple(self.config)

    def messages(self):
        saved = self.saved()
        return saved.checkpoint["channel_values"].get("messages", []) if saved else []

    def history(self):
        # A result is the state, so the reply to an input that is not stored stays there for now.
        # The next run removes it before the model sees it, which the adapter's own tests pin.
        messages = self.messages()
        passing = messages and messages[-1].response_metadata.get("guardbus", {}).get("passing")
        return entries(messages[:-1] if passing else messages)

    def reloaded(self):
        duplicate = copy.copy(self)
        duplicate.saver = InMemorySaver()
        for table in ("storage", "writes", "blobs"):  # of serialised values
            setattr(duplicate.saver, table, copy.deepcopy(getattr(self.saver, table)))
        return duplicate


class State(AgentState):
    notes: dict


class LangChainAgent(Agent):
    def build(self):
        self.chat = ScriptedModel(self.reply)
        # By itself LangChain raises a tool's exception; the other hosts tell the model.
        stack = [ToolErrorMiddleware(lambda error, request: f"Error: {error}")]
        if self.needs_approval:
            stack.append(HumanInTheLoopMiddleware(dict.fromkeys(self.needs_approval, True)))
        if self.bus:
            self.options.setdefault("tags", lambda config: config["configurable"].get("tags", {}))
            stack.append(middleware(self.bus, **self.options))
        self.agent = create_agent(
            self.chat,
            [*map(self._answering, self.tools)],
            system_prompt=self.system,
            middleware=stack,
            state_schema=State,
        )

    def _answering(self, function):
        """The suite's tools know no call id, which a `ToolMessage` or a `Command` needs."""
        if not iscoroutinefunction(function):
            return function

        @wraps(function)
        async def call(**args):
            result = await function(**args)
            return result.make(self.calls[0].id) if isinstance(result, Answer) else result

        return call

    def reply(self, messages):
        system = messages[0].type == "system"
        tools = [Tool(**each["function"]) for each in self.chat.options[-1].get("tools", ())]
        pieces = self.model.reply(
            entries(messages[system:]), messages[0].text * system, tools, self.chat.requests[-1]
        )
        self.calls = [piece for piece in pieces if isinstance(piece, ToolCall)]
        return [IMAGE if piece is NEXT_PART else piece for piece in pieces]

    def conversation(self, **tags):
        return Thread(tags)

    def _graph(self, conversation):
        if conversation is None:
            return self.agent
        return self.agent.copy({"checkpointer": conversation.saver}).with_config(
            conversation.config
        )

    async def run(self, text, conversation=None):
        inputs = {"messages": [text]} if isinstance(text, str) else text
        known = {message.id for message in conversation.messages()} if conversation else set()
        graph, items, pending = self._graph(conversation), [], []
        if self.streamed:
            modes = ["messages", "updates", "tools", "values"]
            async for mode, item in graph.astream(inputs, stream_mode=modes):
                if mode == "values":  # the first is the caller's own input, as it was given
                    result = item
                else:
                    items.append((mode, item))
                if mode == "updates":
                    pending += item.get("__interrupt__", ())
        else:
            result = await graph.ainvoke(inputs)
            pending = result.get("__interrupt__", [])
        shown = [item[0] for mode, item in items if mode == "messages"]
        chunks = [chunk.text for chunk in shown if isinstance(chunk, AIMessage) and chunk.text]
        new = [m for m in result["messages"] if m.type == "ai" and m.id not in known]
        calls = [call["id"] for m in shown or new for call in getattr(m, "tool_calls", ())]
        said = "".join(message.text for message in new)
        return Reply(said, denial(result), chunks, pending, (items, result), calls)

    async def resume(self, conversation, pending, approved=None, **given):
        answers = {}
        for each in pending:
            if reviews := getattr(each, "value", {}).get("action_requests"):  # LangChain's own
                decisions = [decision(review, approved, **given) for review in reviews]
                answers[each.id] = {"decisions": decisions}
            else:
                answers |= answer(each, approved, **given)
        return await self.run(Command(resume=answers), conversation)

    def arguments_of(self, pending):
        return pending.value["args"]

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        stream = self._graph(conversation).astream({"messages": [text]}, stream_mode="messages")
        chunks = (chunk.text async for chunk, _ in stream if chunk.text)
        async with aclosing(stream), aclosing(chunks):
            yield chunks

    def as_tool(self, name):
        @tool(name)
        async def delegate(task: str) -> str:
            """Ask another agent."""
            return (await self.agent.ainvoke({"messages": [task]}))["messages"][-1].text

        delegate.metadata = {"delegates": True}
        return delegate


DRIVERS = [
    Driver(
        f"langchain{'-streamed' * streamed}",
        LangChainAgent,
        adapter="guardbus_langchain",
        too_old={"langchain": "1.3.18", "langgraph": "1.2.15"},
        streamed=streamed,
        shapes=shapes(streamed),
    )
    for streamed in (False, True)
]
