"""A chain that is wrong is refused when it is built."""

import copy
import subprocess
import sys

import pytest

from guardbus import Bus, ConfigError, Denied, Guard, HoldBack, Input, Output, ToolCall, guard
from guardbus_contract.support import NO, allows, hooked
from tests.core.support import check

OK = hooked(on_input=allows)


async def coroutine(record):
    pass


def generator(event, run):
    yield NO


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: Bus([]), "empty"),
        (lambda: Bus(OK), "list of guards"),
        (lambda: Bus({OK}), "in order"),
        (lambda: Bus([type(OK)]), r"instance: hooked\(\)"),
        (lambda: Bus([allows]), "@guard"),
        (lambda: Bus([None]), "Subclass Guard"),
        (lambda: Bus([Guard()]), "no hook"),
        (lambda: Bus([hooked(on_input=allows, befor_tool=allows)]), "Did you mean before_tool"),
        (lambda: Bus([hooked(on_input=allows, on_tool_call=allows)]), "not a hook"),
        (lambda: Bus([hooked(on_input=allows, afterModel=allows)]), "Did you mean after_model"),
        (lambda: Bus([hooked(on_input=allows, setle=allows)]), "Did you mean settle"),
        (lambda: Bus([hooked(on_input=lambda event: None)]), r"must take \(event, run\)"),
        (lambda: Bus([hooked(on_input=generator)]), "return instead of yield"),
        (lambda: Bus([hooked(gate=allows, on_input=allows)]), "does not check replies"),
        (lambda: Bus([OK.using(tools=["refund"])]), "no hook on tools"),
        (lambda: Bus([OK], store=7), "file path"),
        (lambda: Bus([OK], store="no/such/folder/bus.db"), "folder"),
        (lambda: Bus([OK], observers=print), "list"),
        (lambda: Bus([OK], observers=[coroutine]), "cannot be async"),
        (lambda: Bus([OK], approver="wait"), "pause"),
        (lambda: Bus([OK], approver="pause"), "store="),
        (lambda: Bus([OK], approval_ttl=0), "above 0"),
        (lambda: OK.using(timeout=float("nan")), "above 0"),
        (lambda: OK.using(timeout="5"), "seconds"),
        (lambda: OK.using(shadow="false"), "True or False"),
        (lambda: OK.using(name=""), "not empty"),
        (lambda: OK.using(tools="refund"), "list of tool names"),
        (lambda: OK.using(tools=[]), "would see no tool"),
        (lambda: guard(allows), "Annotate"),
        (lambda: guard(Guard), "subclass Guard"),
    ],
)
def test_a_mistake_is_named_with_its_fix(mistake, fix):
    with pytest.raises(ConfigError, match=fix):
        mistake()


@pytest.mark.anyio
@pytest.mark.parametrize(
    "given",
    [{"session": 7}, {"tags": {"customer": None}}, {"tags": {"customer": ""}}, {"tags": ["a"]}],
)
async def test_a_run_needs_real_ids(given):
    with pytest.raises(ConfigError):
        async with Bus([OK]).run(**given):
            pass


def test_helpers_and_attributes_of_a_guard_are_its_own_business():
    class Own(Guard):
        def __init__(self):
            self.tools, self.timeout, self.name = {"refund"}, "soon", 7

        def find(self):
            pass

        def _on_match(self):
            pass

        def before_tool(self, call, run):
            pass

    assert Bus([Own()]).explain().startswith("before_tool   Own\n")


def test_using_gives_a_copy_and_keeps_earlier_options():
    named = OK.using(name="a", fail_open=True)
    options = named.using(timeout=2, fail_open=False).guard_options
    assert (options.name, options.timeout, options.fail_open) == ("a", 2, False)
    assert (OK.guard_options.name, named.guard_options.timeout) == (None, 5)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "annotation", [Input | Output, "Input | Output", "Union[g.Input, 'Output']"]
)
async def test_the_annotation_picks_the_events(annotation):
    def refuses(event, run):
        return NO

    refuses.__annotations__["event"] = annotation
    for event in (Input("hi"), Output("hi")):
        with pytest.raises(Denied, match="refuses"):
            await check([guard(refuses)], event)
    assert await check([guard(refuses)], ToolCall("refund"))


def test_explain_says_what_is_covered_and_why_streams_flow_or_not():
    @guard(gate=lambda run: HoldBack("x"))
    def gated(output: Output, run):
        pass

    watcher = hooked("watcher", after_model=allows, before_tool=allows)
    lines = Bus([gated, watcher.using(shadow=True, tools=["refund"])]).explain().splitlines()
    assert lines[:4] == [
        "after_model   watcher (shadow)",
        "on_output     gated",
        "before_tool   watcher (shadow, only refund)",
        "streams       incremental: text flows through the gates of gated",
    ]
    assert "before_tool" in lines[5].removeprefix("not checked")
    assert "buffered: no gate on watcher" in Bus([gated, watcher]).explain()


def test_explain_names_a_remote_guard_that_gets_what_another_guard_hides():
    remote = hooked("Judge", on_input=allows)
    hides, reveals = hooked("Mask", on_input=allows), hooked("Unmask", before_tool=allows)
    remote.remote, hides.masking, reveals.masking = True, "hides", "reveals"

    def notes(*guards):
        lines = Bus(guards).explain().splitlines()
        return [line.split(maxsplit=1)[1] for line in lines if line.startswith("unredacted")]

    early = "Judge comes before Mask, so its outside service can get the values that Mask hides"
    assert notes(remote, hides) == notes(remote.using(shadow=True), hides) == [early]
    [late] = notes(hides, reveals, remote)
    assert late.startswith("Judge comes after Unmask")
    assert notes(hides, remote, reveals) == notes(remote) == notes(OK, hides) == []
    assert notes(remote, hides.using(shadow=True)) == []


@pytest.mark.anyio
async def test_closing_a_bus_closes_every_guard_and_its_listeners():
    closed = []

    async def aclose():
        closed.append(True)

    async with Bus([hooked(on_input=allows, aclose=aclose)] * 2) as bus:
        listener = bus.listen()
        assert copy.deepcopy(bus) is bus
    assert (closed, [notice async for notice in listener]) == ([True] * 2, [])


def test_importing_the_core_loads_nothing_heavy():
    code = "import sys, guardbus, guardbus_guards; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    packages = {name.partition(".")[0] for name in loaded.stdout.split()}
    assert "guardbus" in packages
    heavy = {"pydantic", "structlog", "httpx", "httpx2", "tenacity", "psycopg", "opentelemetry"}
    assert not packages & (heavy | {"agent_framework", "langchain", "agents"})


@pytest.mark.anyio
async def test_a_run_that_lists_its_tools_refuses_a_guard_that_names_another():
    bus = Bus([hooked(before_tool=allows).using(tools=["refund"])])
    async with bus.run(tools=["refund"]) as run:
        assert run.tools == ("refund",)
    with pytest.raises(ConfigError, match="names the tool 'refund', but this agent has lookup"):
        async with bus.run(tools=["lookup"]):
            pass
