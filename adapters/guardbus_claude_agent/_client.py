"""The client. Each prompt is one run."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Literal

import anyio
import claude_agent_sdk as sdk
import httpx2

from guardbus import Bus, ConfigError
from guardbus.adapter import Options, Tags

from . import _setup as setup
from ._codec import Json, blocks_of
from ._context import HOST, Conversation, limited
from ._gateway import Gateway, LoopbackServer
from ._history import check_prompt
from ._messages import conclude, passed_on
from ._servers import guarded_servers
from ._tools import ToolHooks

Prompt = str | AsyncIterable[Json]


def guarded(
    options: sdk.ClaudeAgentOptions,
    bus: Bus,
    *,
    gateway: bool = False,
    on_deny: Literal["reply", "raise"] = "reply",
    tags: Tags | Callable[[sdk.ClaudeAgentOptions], Tags] | None = None,
    other_tools: Iterable[str] = (),
    hosted_tools: bool = False,
    service_history: bool = False,
    unchecked: Iterable[str] = (),
    http_client: httpx2.AsyncClient | None = None,
    transport: sdk.Transport | None = None,
) -> sdk.ClaudeSDKClient:
    """Make a guarded client, to use in place of `ClaudeSDKClient(options)`.

    Each prompt is one run, and its session is Claude Code's session id. Guards know a tool from
    `create_sdk_mcp_server` by its short name, such as `refund`.

    :param options: The client's options, which are not changed.
    :param bus: The bus whose guards check each run.
    :param gateway: Also check the history, model calls and replies. The client then runs a server
        on 127.0.0.1, and Claude Code sends its model calls there.
    :param on_deny: With "reply", the message of a denial that ends the run is the run's result.
        With "raise", the run raises `Denied`.
    :param tags: The tags of each run: a mapping, or a function that makes one from `options`.
    :param other_tools: Names of tools that a guard mentions and that this agent does not have.
    :param hosted_tools: Allow tools that the provider runs, whose calls no guard can stop.
    :param service_history: Has no effect, because Claude Code stores the conversation itself.
    :param unchecked: Names of hooks that may be skipped where the adapter cannot run them.
    :param http_client: The client that the gateway uses to reach the provider. You must close it.
    :param transport: As for `ClaudeSDKClient`. It must start Claude Code with `client.options`.
    :return: The client, which is not connected yet.
    :raises ConfigError: If an option is invalid or would bypass the guards, or the bus has
        `approver="pause"`. Also if a guard misspells a tool's name, or needs a hook that cannot be
        enforced.
    """
    if not isinstance(gateway, bool):
        raise ConfigError("gateway= takes True or False.")
    if http_client is not None and not gateway:
        raise ConfigError("http_client= is the gateway's client. Pass gateway=True too.")
    if not isinstance(options, sdk.ClaudeAgentOptions):
        raise ConfigError("guarded() takes ClaudeAgentOptions first, and then the bus.")
    accepted = other_tools, hosted_tools, service_history
    ours = Options(bus, on_deny, tags, *accepted, unchecked=unchecked, host=HOST)
    ours = limited(ours, gateway=gateway, outside_tools=setup.has_outside_tools(options))
    return GuardedClient(options, ours, gateway, http_client, transport)


class GuardedClient(sdk.ClaudeSDKClient):
    def __init__(
        self,
        given: sdk.ClaudeAgentOptions,
        options: Options,
        gateway: bool,
        http: httpx2.AsyncClient | None,
        transport: sdk.Transport | None,
    ) -> None:
        super().__init__(given, transport)
        self._given, self._guards, self._http = given, options, http
        self._base_url = setup.base_url(given) if gateway else None
        self._resources: AsyncExitStack | None = None
        self._begin_conversation()

    def _begin_conversation(self) -> None:
        gateway, streamed = self._base_url is not None, self._given.include_partial_messages
        options = setup.prepared(self._given, gateway=gateway)
        session = options.session_id or options.resume
        assert session
        self._conversation = Conversation(self._guards, session, gateway, streamed, self._emit)
        if isinstance(options.mcp_servers, dict):
            options.mcp_servers = guarded_servers(options.mcp_servers, self._conversation)
        self._conversation.require_spelling()
        self.options = ToolHooks(self._conversation).installed(options)
        # Unbounded, so that a run goes on and ends whether or not the caller is reading.
        self._outbox: asyncio.Queue[sdk.Message | Exception | None] = asyncio.Queue()
        self._idle = asyncio.Lock()  # held from a prompt until the end of its run
        self._used = False

    def _emit(self, message: sdk.Message | Exception | None) -> None:
        self._outbox.put_nowait(message)

    async def connect(self, prompt: Prompt | None = None) -> None:
        if self._resources is not None:
            raise ConfigError("This client is connected already.")
        if self._used:
            self._begin_conversation()
        self._used = True
        resources = self._resources = AsyncExitStack()
        try:
            if self._base_url is not None:
                http = self._http or await resources.enter_async_context(
                    setup.http_client(self._given)
                )
                gateway = Gateway(self._conversation, self._base_url, http)
                server = LoopbackServer(gateway)
                url = await server.start()
                resources.push_async_callback(server.close)
                self.options = setup.through_gateway(self.options, url, gateway.token)
            resources.push_async_callback(super().disconnect)
            await super().connect()
            await resources.enter_async_context(_running(self._read))
            resources.push_async_callback(self._stop_run)
            if isinstance(prompt, str):
                await self.query(prompt)
            elif prompt is not None:
                await resources.enter_async_context(_running(lambda: self._feed(prompt)))
        except BaseException:
            await self.disconnect()
            raise

    async def query(self, prompt: Prompt, session_id: str = "default") -> None:
        """As the SDK's, but a prompt waits until the run before it has ended."""
        if self._resources is None:
            raise sdk.CLIConnectionError("Not connected. Call connect() first.")
        if isinstance(prompt, str):
            message = {"role": "user", "content": prompt}
            frame = {"type": "user", "message": message, "parent_tool_use_id": None}
            await self._send(frame, session_id)
        else:
            async for frame in prompt:
                await self._send(frame, session_id)

    async def receive_messages(self) -> AsyncIterator[sdk.Message]:
        if self._resources is None:
            raise sdk.CLIConnectionError("Not connected. Call connect() first.")
        while (message := await self._outbox.get()) is not None:
            if isinstance(message, Exception):
                raise message
            yield message
        self._emit(None)  # for the next reader

    async def disconnect(self) -> None:
        resources, self._resources = self._resources, None
        if resources is not None:
            with anyio.CancelScope(shield=True):
                await resources.aclose()

    async def __aexit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        await self.disconnect()
        while error is None and not self._outbox.empty():
            if isinstance(unread := self._outbox.get_nowait(), Exception):
                raise unread
        return False

    async def _send(self, frame: Json, session_id: str) -> None:
        if frame.get("type") != "user" or "content" not in frame.get("message", ()):
            raise ConfigError('A prompt must be {"type": "user", "message": {"content": ...}}.')
        conversation, blocks = self._conversation, blocks_of(frame["message"]["content"])
        tags = conversation.options.tags_for(self._given)
        await self._idle.acquire()
        if conversation.spoiled is not None:
            self._idle.release()
            raise conversation.spoiled
        run = conversation.begin(tags)
        try:
            if (checked := await run.attend(check_prompt(run, blocks))) != blocks:
                frame = {**frame, "message": {**frame["message"], "content": checked}}
            await super().query(_only(frame), session_id)
        except BaseException as error:
            if error is run.turn.stop:
                await self._conclude(None)
                return
            await run.end(error)
            self._release()
            raise

    async def _feed(self, prompts: AsyncIterable[Json]) -> None:
        try:
            await self.query(prompts)
        except Exception as error:
            self._emit(error)

    async def _read(self) -> None:
        conversation = self._conversation
        failure: Exception = sdk.CLIConnectionError("Claude Code has ended.")
        try:
            async for message in super().receive_messages():
                if (run := conversation.run) is None:
                    self._emit(message)
                elif isinstance(message, sdk.ResultMessage):
                    await self._conclude(message)
                elif shown := passed_on(conversation, run, message):
                    self._emit(shown)
        except Exception as error:
            self._emit(failure := error)
        finally:
            self._emit(None)
        conversation.spoiled = failure
        if conversation.run is not None:
            await conversation.run.end(failure)
            self._release()

    async def _conclude(self, result: sdk.ResultMessage | None) -> None:
        assert self._conversation.run is not None
        with anyio.CancelScope(shield=True):
            if error := await conclude(self._conversation, self._conversation.run, result):
                self._emit(error)
            self._release()

    def _release(self) -> None:
        if self._conversation.run is not None:
            self._conversation.run = None
            self._idle.release()

    async def _stop_run(self) -> None:
        if (run := self._conversation.run) is not None:
            await run.end(asyncio.CancelledError())
            self._release()
            with suppress(Exception), anyio.move_on_after(1):  # or the SDK waits for the turn
                await self.interrupt()


async def _only(frame: Json) -> AsyncIterator[Json]:
    yield {**frame}  # the SDK adds to it


@asynccontextmanager
async def _running(work: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Run `work` in a task. A task group would fail if another task closes the client."""
    scope = anyio.CancelScope()

    async def run() -> None:
        with scope:
            await work()

    task = asyncio.create_task(run())
    try:
        yield
    finally:
        scope.cancel()
        await task
