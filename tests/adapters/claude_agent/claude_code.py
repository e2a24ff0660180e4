"""Claude Code processes that outlive a test, since starting one costs as much as ten runs.

Each has an empty environment and home, a dummy key, and no address but loopback. A conversation
leases one, `/clear` empties it for the next, and each client gives it its own base URL and tools.
"""

import asyncio
import atexit
import json
import os
import shutil
import subprocess
import tempfile
import weakref
from pathlib import Path
from uuid import uuid4

import claude_agent_sdk as sdk

PROGRAM = Path(sdk.__file__).parent / "_bundled" / "claude"
ENVIRONMENT = {
    "ANTHROPIC_API_KEY": "dummy",
    "ANTHROPIC_BASE_URL": "http://127.0.0.1:1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
    "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_EAGER_FLUSH": "1",  # the transcript is written before the result
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
}
ARGUMENTS = "--output-format stream-json --input-format stream-json --verbose --tools= "
ARGUMENTS += "--setting-sources= --allowedTools=mcp__app --model=claude-sonnet-4-5"
MOST_IDLE = 6

processes = []


class Process:
    def __init__(self, kind):
        self.kind, self.home = kind, Path(tempfile.mkdtemp())
        system, partial, _ = kind
        arguments = [*ARGUMENTS.split(), f"--system-prompt={system or ''}"]
        self.child = subprocess.Popen(
            [PROGRAM, *arguments, *["--include-partial-messages"] * partial],
            env={**ENVIRONMENT, "HOME": str(self.home), "TMPDIR": str(self.home)},
            cwd=self.home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        os.set_blocking(self.child.stdout.fileno(), False)
        self.unread, self.tools, self.session, self.initialized = b"", None, None, None
        self.lease = self.loop = lambda: None
        self.busy = self.sound = False

    def is_free(self):
        return self.lease() is None or self.loop() is None or self.loop().is_closed()

    def send(self, frame):
        self.child.stdin.write(json.dumps(frame).encode() + b"\n")
        self.child.stdin.flush()

    async def receive(self):
        loop, pipe = asyncio.get_running_loop(), self.child.stdout.fileno()
        while b"\n" not in self.unread:
            readable = asyncio.Event()
            loop.add_reader(pipe, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(pipe)
            self.unread += (chunk := os.read(pipe, 2**20))
            assert chunk, "Claude Code has ended."
        line, self.unread = self.unread.split(b"\n", 1)
        frame = json.loads(line)
        if frame["type"] == "result":
            self.busy, self.session = False, frame["session_id"]
        return frame

    def stop(self):
        processes.remove(self)
        self.child.kill()
        self.child.communicate()
        shutil.rmtree(self.home, ignore_errors=True)


@atexit.register
def stop_all():
    for process in list(processes):
        process.stop()


class Lease:
    process = None

    def transport(self):
        return Transport(self)

    def transcript(self):
        process = self.process
        files = process.home.glob(f".claude/projects/*/{process.session}.jsonl") if process else ()
        return "".join(file.read_text() for file in files)

    def take(self, kind):
        free = [process for process in processes if process.is_free()]
        for process in [each for each in free if not each.sound] or free[:-MOST_IDLE]:
            process.stop()
        fitting = [each for each in free if each in processes and each.kind == kind]
        self.process = process = fitting[-1] if fitting else Process(kind)
        processes[:] = [*(each for each in processes if each is not process), process]
        process.lease, process.loop = weakref.ref(self), weakref.ref(asyncio.get_running_loop())
        return process


class Transport(sdk.Transport):
    """Takes a process only when its client sends a prompt."""

    def __init__(self, lease):
        self.lease, self.client, self.process, self.reader = lease, None, None, None
        self.frames, self.waiting = asyncio.Queue(), {}

    async def connect(self):
        pass

    async def write(self, data):
        frame = json.loads(data)
        if frame.get("request", {}).get("subtype") == "initialize":
            self.initialize = frame["request"]
            self.answer(frame, hook_on_failure_supported=True)
            return
        if frame["type"] == "user":
            await self.attach()
            self.process.busy = True
        if self.process is None:
            self.answer(frame)
        elif frame.get("response", {}).get("request_id") != "":  # the answer to `greet`
            self.process.send(frame)

    def answer(self, frame, **response):
        answer = {"subtype": "success", "request_id": frame["request_id"], "response": response}
        self.frames.put_nowait({"type": "control_response", "response": answer})

    async def attach(self):
        options, is_new = self.client.options, self.lease.process is None
        kind = options.system_prompt, options.include_partial_messages, self.initialize
        process = self.process = self.lease.process or self.lease.take(kind)
        assert process.kind == kind
        process.sound, self.reader = False, asyncio.create_task(self.read())
        if not process.initialized:
            process.initialized = await self.request(**self.initialize)
        names = "ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS"
        env = {name: options.env[name] for name in names}
        assert env["ANTHROPIC_BASE_URL"].startswith("http://127.0.0.1:")
        await self.request(subtype="apply_flag_settings", settings={"env": env})
        if is_new and process.session:
            process.send({"type": "user", "message": {"role": "user", "content": "/clear"}})
            await self.expect("result")
        listing = options.mcp_servers["app"]["instance"].get_request_handler("tools/list")
        if (tools := await listing.handler(None, None)) != process.tools:
            for servers in ({}, {"app": {"type": "sdk", "name": "app"}}):
                await self.request(subtype="mcp_set_servers", servers=servers)
            process.tools = tools
        else:  # the process is connected already, but this client's server is new
            await self.greet()
        process.sound = True

    async def greet(self):
        client = {"name": "test", "version": "1"}
        params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        for message in (
            {"id": "greeting", "method": "initialize", "params": params},
            {"method": "notifications/initialized"},
        ):
            request = {"subtype": "mcp_message", "server_name": "app"}
            request["message"] = {"jsonrpc": "2.0", **message}
            self.frames.put_nowait(
                {"type": "control_request", "request_id": "", "request": request}
            )

    def expect(self, key):
        return self.waiting.setdefault(key, asyncio.get_running_loop().create_future())

    async def request(self, **request):
        key = uuid4().hex
        self.process.send({"type": "control_request", "request_id": key, "request": request})
        response = (await self.expect(key))["response"]
        assert response["subtype"] == "success", response
        return response

    async def read(self):
        while True:
            frame = await self.process.receive()
            key = frame.get("response", {}).get("request_id") or frame["type"]
            if waiter := self.waiting.pop(key, None):
                if not waiter.done():
                    waiter.set_result(frame)
            elif self.process.sound or frame["type"] == "control_request":
                self.frames.put_nowait(frame)

    async def read_messages(self):
        while True:
            yield await self.frames.get()

    async def close(self):
        if self.reader:
            self.reader.cancel()
            await asyncio.wait([self.reader])
            self.process.sound &= not self.process.busy
        self.lease = self.client = self.process = self.reader = None

    def is_ready(self):
        return True

    async def end_input(self):
        pass
