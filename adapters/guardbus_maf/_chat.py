"""The chat middleware, through which each model call goes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from agent_framework import ChatContext, ChatMiddleware, MiddlewareTermination

from ._context import wired_run
from ._model import ModelExchange
from ._stream import StreamedExchange

_SEEN = "guardbus"


class _ChatSeam(ChatMiddleware):
    """The innermost middleware, so it checks exactly what is sent and sees the reply first."""

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        context.metadata[_SEEN] = True
        exchange = ModelExchange(wired_run(), context, call_next)
        if context.stream:
            context.result = StreamedExchange(exchange).stream()
        else:
            context.result = await exchange.guard()


class _OuterChatSeam(ChatMiddleware):
    """The outermost middleware. It checks a reply from other middleware, such as a cache."""

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        wired_run().arrivals += 1
        try:
            await call_next()
        except MiddlewareTermination as termination:
            context.result = context.result or termination.result
        reply = context.result
        if _SEEN in context.metadata or reply is None:
            return

        async def replay() -> None:
            context.result = reply

        await CHAT_SEAM.process(context, replay)


CHAT_SEAM = _ChatSeam()
OUTER_CHAT_SEAM = _OuterChatSeam()
