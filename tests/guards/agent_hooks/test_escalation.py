import pytest
from agent_hooks import InterceptionEmitter, Verdict

from guardbus import Bus, Denied, Input, ToolCall
from guardbus.testing import converse
from guardbus_guards import AgentHooks

from .support import At, RefundLimit, Resolver, refund_desk, transform

pytestmark = pytest.mark.anyio


class Approver:
    def __init__(self, approves):
        self.approves, self.requests = approves, []

    async def __call__(self, request):
        self.requests.append(request)
        return self.approves


async def refund(guard, approver=None):
    """The amounts paid, and what the model was told."""
    tool, paid = refund_desk()
    script = [ToolCall("issue_refund", {"amount": 840}), "Done."]
    seen = await converse(Bus([guard], approver=approver), "Refund me.", script, tools=[tool])
    return paid, seen.results[0].value


@pytest.mark.parametrize("approves", [True, False])
async def test_the_resolver_has_the_last_word(approves):
    records, approver = [], Approver(not approves)
    guard = AgentHooks([RefundLimit()], resolver=Resolver(approves), record_sink=records.append)

    paid, _ = await refund(guard, approver)

    assert paid == [840] * approves
    assert approver.requests == []
    assert records[4].resolved_by == ("approval" if approves else "rejection")


@pytest.mark.parametrize("approves", [True, False])
async def test_with_no_resolver_the_approver_of_the_bus_decides(approves):
    approver = Approver(approves)

    paid, _ = await refund(AgentHooks([RefundLimit(), At()]), approver)

    assert paid == [840] * approves
    ((reason,),) = (request.reasons for request in approver.requests)
    assert (reason.code, reason.message) == ("refund_over_limit", "A manager must agree.")


@pytest.mark.parametrize("decider", ["resolver", "approver"])
async def test_an_approval_does_not_skip_a_later_interceptor(decider):
    interceptors = [RefundLimit(), At("pre_tool_call", Verdict.deny(reason="frozen"))]
    resolver = Resolver(True) if decider == "resolver" else None

    paid, told = await refund(AgentHooks(interceptors, resolver=resolver), Approver(True))

    assert (paid, told["error"]["code"]) == ([], "frozen")


@pytest.mark.parametrize("order", [1, -1])
async def test_what_is_approved_and_run_is_the_transformed_call(order):
    interceptors = [At("pre_tool_call", transform("$target.amount", 600)), RefundLimit()][::order]
    approver = Approver(True)

    paid, _ = await refund(AgentHooks(interceptors), approver)

    assert paid == [600]
    assert [request.call.args for request in approver.requests] == [{"amount": 600}]


async def test_an_escalation_stands_if_the_users_emitter_left_an_interceptor_unasked():
    emitter = InterceptionEmitter().register(RefundLimit()).register(At())

    paid, told = await refund(AgentHooks(emitter), Approver(True))

    assert (paid, told["error"]["code"]) == ([], "refund_over_limit")


async def test_a_plain_deny_is_never_put_to_the_approver():
    approver = Approver(True)

    paid, _ = await refund(AgentHooks([At("pre_tool_call", Verdict.deny())]), approver)

    assert (paid, approver.requests) == ([], [])


async def test_away_from_a_tool_only_a_resolver_lifts_an_escalation():
    interceptors = [At("input", Verdict.escalate(reason="odd"))]

    async with Bus([AgentHooks(interceptors, resolver=Resolver(True))]).run() as run:
        assert (await run.check(Input("Hello."))).text == "Hello."
    with pytest.raises(Denied, match="odd"):
        async with Bus([AgentHooks(interceptors)], approver=Approver(True)).run() as run:
            await run.check(Input("Hello."))


async def test_a_shadow_troubles_nobody_for_approval():
    resolver, approver = Resolver(False), Approver(False)
    guard = AgentHooks([RefundLimit()], resolver=resolver).using(shadow=True)

    paid, _ = await refund(guard, approver)

    assert (paid, resolver.requests, approver.requests) == ([840], [], [])
