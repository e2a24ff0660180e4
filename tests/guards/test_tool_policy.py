import pytest

from guardbus import Ask, Bus, ConfigError, Deny, GuardFailed, ToolCall
from guardbus.testing import check, converse
from guardbus_guards import ToolPolicy

pytestmark = pytest.mark.anyio


async def outcome(policy, name, tags=None, **args):
    """ "ran", "asked" or the code of the deny."""
    asked, ran = [], []

    async def invoke(call):
        ran.append(call)

    bus = Bus([policy], approver=lambda request: asked.append(request) or True)
    try:
        async with bus.run(tags=tags) as run:
            await run.call(ToolCall(name, args), invoke)
    except RuntimeError as stop:
        assert ran == []
        return stop.verdict.code if hasattr(stop, "verdict") else type(stop)
    return "asked" if asked else "ran"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("search", "ran"),
        ("Search", "tool_not_allowed"),
        ("search_all", "tool_not_allowed"),
        ("github_list", "ran"),
        ("github_delete_repo", "asked"),
        ("my_github_list", "tool_not_allowed"),
        ("wire", "asked"),
    ],
)
async def test_names_and_patterns(name, expected):
    policy = ToolPolicy(allow=["search", "github_*", "wire"], ask=["*_delete_*", "wire"])
    assert await outcome(policy, name) == expected


def small(call, run):
    return call.args["amount"] <= 500


async def slowly_small(call, run):
    return small(call, run)


@pytest.mark.parametrize("condition", [small, slowly_small])
@pytest.mark.parametrize(
    "args", [{"amount": 501}, {}, {"amount": "5"}, {"amount": None}, {"amount": float("nan")}]
)
async def test_a_condition_that_is_false_or_trips_denies_that_call(condition, args):
    policy = ToolPolicy(allow=["*"], when={"refund": condition})
    assert await outcome(policy, "refund", amount=500) == "ran"
    assert await outcome(policy, "refund", **args) == "call_not_allowed"


@pytest.mark.parametrize("answer", [Deny("no"), Ask("maybe"), "no", [False], None])
async def test_only_true_is_a_yes(answer):
    policy = ToolPolicy(when={"refund": lambda call, run: answer})
    assert await outcome(policy, "refund") == "call_not_allowed"


async def test_every_matching_condition_must_hold_before_anyone_is_asked():
    def is_manager(call, run):
        return run.tags["role"] == "manager"

    policy = ToolPolicy(ask=["refund"], when={"refund": small, "ref*": is_manager})
    assert await outcome(policy, "refund", {"role": "manager"}, amount=5) == "asked"
    assert await outcome(policy, "refund", {"role": "manager"}, amount=900) == "call_not_allowed"
    assert await outcome(policy, "refund", {"role": "clerk"}, amount=5) == "call_not_allowed"
    assert await outcome(policy, "refund", amount=5) == "call_not_allowed"


async def test_any_other_fault_of_a_condition_stops_the_run():
    def broken(call, run):
        raise ConnectionError

    assert await outcome(ToolPolicy(when={"refund": broken}), "refund") is GuardFailed


async def test_a_tripped_condition_puts_no_argument_on_the_record():
    policy = ToolPolicy(when={"refund": lambda call, run: int(call.args["amount"])})
    checked = await check(policy, ToolCall("refund", {"amount": "ORCHID"}))
    assert "ORCHID" not in repr(checked.records)


async def test_with_tools_it_hides_only_those_that_it_governs():
    tools = {name: lambda: "" for name in ("search", "wipe", "other")}
    policy = ToolPolicy(allow=["search"]).using(tools=["search", "wipe"])
    [request] = (await converse(policy, "Hi", ["Hello."], tools=tools)).requests
    assert request.tools == ("search", "other")


@pytest.mark.parametrize(
    "options",
    [
        {"allow": "search"},
        {"ask": [""]},
        {"when": ["refund"]},
        {"when": {"refund": lambda call: 1}},
    ],
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(ConfigError, match=f"{next(iter(options))}="):
        ToolPolicy(**options)
