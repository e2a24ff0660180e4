"""The agent-hooks kit's harness: a real agent behind the bus, with a scripted model and tools."""

from functools import partial

from agent_framework import (
    SKIP_PARSING,
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    FunctionTool,
    Message,
    ResponseStream,
)
from agent_hooks import HostSurface, IdentityProvider, InterceptionEmitter
from agent_hooks.ctk import Capability, RunOutcome, RunRecord, redact_paths

from guardbus import Bus
from guardbus_guards import AgentHooks
from guardbus_maf import denial, middleware

CAPABILITIES = frozenset(
    {
        Capability.MODEL_CALLS,
        Capability.TOOL_CALLS,
        Capability.INT64_JSON,
        Capability.BIGINT_JSON,
        Capability.HOST_DECLARATION,
    }
)
EXPOSURE_BOUND = "A chunk is released only after post_model_call has allowed the text up to it."


class VectorClient(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    """Plays the raw script, since the kit's `Scenario` drops a reply's chunks and its cut."""

    def __init__(self, vector):
        super().__init__()
        self._replies = (step["respond"] for step in vector["scenario"]["model_script"])

    def _inner_get_response(self, *, stream, **_):
        updates = ResponseStream(self._play(), finalizer=ChatResponse.from_updates)
        return updates if stream else updates.get_final_response()

    async def _play(self):
        reply = next(self._replies)
        for chunk in filter(None, reply.get("stream") or [reply["content"]]):
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(chunk)])
        for call in reply["tool_calls"]:
            content = Content.from_function_call(call["id"], call["name"], arguments=call["args"])
            yield ChatResponseUpdate(role="assistant", contents=[content])
        if not reply.get("stream_truncated"):
            yield ChatResponseUpdate(finish_reason=reply["finish_reason"])


class Harness:
    """Vectors about incremental release get `incremental=True`, and all others the default."""

    name = "guardbus on Microsoft Agent Framework"
    tool_seam_host_error = "continue"

    def __init__(self, vector, *, streamed):
        self._vector = vector
        self._streamed = streamed
        self._incremental = is_incremental(vector)
        self._records = []
        self._invocations = []
        self.capabilities = CAPABILITIES
        if self._incremental:
            self.capabilities |= {Capability.INCREMENTAL_OUTPUT}
        #: What the kit's runner never looks at.
        self.updates = []
        self.session = self.denial = None

    def host_surface(self):
        surface = HostSurface.from_capabilities(sorted(each.value for each in self.capabilities))
        return surface.with_exposure_bound(EXPOSURE_BOUND) if self._incremental else surface

    def setup(self, scenario, interceptors, resolver, mode, composition, identity, redacted=None):
        if identity == "ctk-fault":
            identity = IdentityProvider(identity, broken_identity)
        emitter = InterceptionEmitter(
            mode=mode, resolver=resolver, composition=composition, identity_provider=identity
        )
        for interceptor in interceptors:
            emitter.register(interceptor)
        if redacted:
            emitter.set_approval_redactor(partial(redact_paths, paths=redacted))
        self._install(scenario, emitter)

    def setup_declared(self, scenario, document, registry):
        self._install(scenario, InterceptionEmitter.from_declaration_value(document, registry))

    def _install(self, scenario, interceptors, **options):
        guard = AgentHooks(
            interceptors, record_sink=self._records.append, incremental=self._incremental, **options
        )
        self._input = Message(scenario.input["role"], [scenario.input["content"]])
        self._agent = Agent(
            client=VectorClient(self._vector),
            tools=[self._tool(spec) for spec in scenario.tools.values()],
            middleware=[middleware(Bus([guard]))],
        )

    def _tool(self, spec):
        async def body(**arguments):
            self._invocations.append({"name": spec.name, "args": arguments})
            value, failed = spec.invoke(arguments)
            if failed:
                raise RuntimeError(value)
            return value

        return FunctionTool(
            name=spec.name,
            func=body,
            input_model={"type": "object", "additionalProperties": True},
            result_parser=SKIP_PARSING,  # or interceptors would get a structured result as text
        )

    async def run(self):
        self.session = self._agent.create_session()
        if self._streamed:
            stream = self._agent.run(self._input, session=self.session, stream=True)
            self.updates = [update async for update in stream]
            response = await stream.get_final_response()
        else:
            response = await self._agent.run(self._input, session=self.session)
        self.denial = denial(response)
        return RunRecord(
            outcome=RunOutcome.BLOCKED if self.denial else RunOutcome.COMPLETED,
            final_output=None if self.denial else response.messages[-1].text,
            tool_invocations=self._invocations,
            identities=[(each.input_identity, each.enforced_identity) for each in self._records],
            records=[record.to_wire() for record in self._records],
        )

    def teardown(self):
        pass


class ListHarness(Harness):
    """Hands over the interceptors themselves, as most users do, rather than an emitter."""

    def setup(self, scenario, interceptors, resolver, mode, *_):
        self._install(scenario, interceptors, resolver=resolver, mode=mode)


def is_incremental(vector):
    return Capability.INCREMENTAL_OUTPUT.value in vector.get("capabilities", ())


def broken_identity(context):
    raise RuntimeError("This provider always fails.")
