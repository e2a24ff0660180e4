"""The refund run on Agent Framework: a question, a model call, one tool call, a model call.

The model only hands back a prepared reply, so that the baseline is the framework's
cost alone. Any real client adds to both sides of a ratio, and makes it look better.
"""

import asyncio
import itertools
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from agent_framework import (
    Agent,
    AgentResponse,
    AgentSession,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    InMemoryHistoryProvider,
    Message,
    ResponseStream,
    tool,
)

from guardbus import Bus, Guard
from guardbus_guards import PII, Retry, SpendCap, Timeout, ToolAmount
from guardbus_maf import middleware, tag

from ._idle import conversation

CUSTOMERS = 100
_USAGE = {"input_token_count": 120, "output_token_count": 20, "total_token_count": 140}
_RAW = object()  # stands for the provider's payload, which the adapter has to strip

# No two runs have the same text, or PII would answer from its memo.
_orders = itertools.count(1)


@tool
async def issue_refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount:.2f} for order {order}."


def _prepared(content: Content) -> Content:
    content.raw_representation = _RAW
    return content


_CALL = _prepared(Content.from_function_call("call_1", "issue_refund", arguments=""))
TEXT = _prepared(Content.from_text(""))


def like(content: Content, **fields: str) -> Content:
    """A copy is far quicker than a new `Content`."""
    copy = object.__new__(Content)
    copy.__dict__ = vars(content) | fields
    return copy


def refund_script(messages: Sequence[Message]) -> list[Content]:
    last = messages[-1]
    if last.role == "tool":
        text = f"That is done. {last.contents[0].result} It will reach you by Friday."
        return [like(TEXT, text=text)]
    return [like(_CALL, arguments=f'{{"order": "A-{next(_orders)}", "amount": 19.99}}')]


class InstantClient(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    """Has only the layers that guards need. `script` gives the contents of each reply.

    A stream's chunks come `pace` seconds apart, or else all at once.
    """

    def __init__(self, script=refund_script, pace: float = 0) -> None:
        super().__init__()
        self.model = "instant"
        self._script = script
        self._pace = pace

    def _inner_get_response(self, *, messages, stream, options, **_):
        if stream:
            return ResponseStream(self._updates(messages), finalizer=ChatResponse.from_updates)
        return self._whole(messages)

    async def _whole(self, messages: Sequence[Message]) -> ChatResponse:
        reply = Message("assistant", list(self._script(messages)))
        return ChatResponse(
            messages=[reply], model=self.model, usage_details=_USAGE, raw_representation=_RAW
        )

    async def _updates(self, messages: Sequence[Message]):
        for content in self._script(messages):
            if self._pace:
                await asyncio.sleep(self._pace)
            yield ChatResponseUpdate(contents=[content], role="assistant", model=self.model)
        yield ChatResponseUpdate(contents=[Content.from_usage(dict(_USAGE))])


@cache
def _tagged_state(customer: int) -> dict:
    """Made once, since an application tags a session, and not each run."""
    session = AgentSession()
    tag(session, customer=customer)
    return session.state


class Desk:
    """An agent behind the middleware in `chain`. Each run follows `history` earlier messages.

    If `stored`, the framework loads them from a new session, which has a customer's tag, and saves
    the reply there. Otherwise they are the run's input, which costs the framework least.
    """

    def __init__(
        self,
        chain: Iterable,
        history: int = 2,
        client=None,
        tools=(issue_refund,),
        *,
        stored: bool = True,
    ) -> None:
        self._memory = InMemoryHistoryProvider() if stored else None
        self._history = [Message(role, [text]) for role, text in conversation(history)]
        self._tags = itertools.cycle([_tagged_state(number) for number in range(CUSTOMERS)])
        self.agent = Agent(
            client=client or InstantClient(),
            instructions="You handle refunds.",
            tools=list(tools),
            context_providers=[self._memory] if stored else [],
            middleware=list(chain),
        )

    def session(self) -> AgentSession:
        session = self.agent.create_session()
        session.state[self._memory.source_id] = {"messages": list(self._history)}
        session.state.update(next(self._tags))
        return session

    async def run(self, *, stream: bool = False, note: str = "") -> AgentResponse:
        question = f"Please refund order A-{next(_orders)}, since it came broken. {note}"
        if self._memory:
            running = self.agent.run(question, session=self.session(), stream=stream)
        else:
            running = self.agent.run([*self._history, Message("user", [question])], stream=stream)
        if stream:
            async for _ in running:
                pass
            running = running.get_final_response()
        response = await running
        assert "Refunded 19.99" in response.messages[-1].text, "The refund did not go through."
        return response


def tagging(bus: Bus) -> list:
    """The middleware for a desk that has no sessions to tag."""
    customers = itertools.cycle(range(CUSTOMERS))
    return [middleware(bus, tags=lambda context: {"customer": next(customers)})]


def refund_cap() -> SpendCap:
    return SpendCap(10**9, ToolAmount("issue_refund", "amount"), per="customer", window="30d")


def built_in_guards() -> list[Guard]:
    return [PII(), refund_cap(), Retry(attempts=3), Timeout(30)]


def built_in_bus(folder: str) -> Bus:
    return Bus(built_in_guards(), store=Path(folder, "guardbus.db"))
