"""Edits, notes and the queue, on a store that has only the two required methods."""

import anyio
import pytest

from guardbus import Approval, ApprovalQueue, Ask, Bus, ConfigError, Denied, Tool, ToolCall
from guardbus.adapter import Paused, Turn, as_text
from guardbus.stores import open_store
from guardbus_contract.leaks import holds
from guardbus_contract.support import NO, SECRET, crashes, hooked, redacts_secret
from tests.core import support

pytestmark = pytest.mark.anyio

PROPERTIES = {"amount": {"type": "integer"}, "memo": {"type": "string"}}
REFUND = Tool("refund", "", {"type": "object", "properties": PROPERTIES, "required": ["amount"]})
CALL = ToolCall("refund", {"amount": 400, "memo": "the model's"}, "c1")


class OwnStore:
    def __init__(self):
        self._inner = open_store(":memory:")

    async def update(self, key, change, *, ttl=None):
        return await self._inner.update(key, change, ttl=ttl)

    async def keys(self, prefix):
        return (await self._inner.keys(prefix))[::-1]


def policy(call, run):
    amount = call.args["amount"]
    return NO if amount > 1000 else Ask("huge" if amount > 500 else "large")


class Desk:
    def __init__(self, approver, **options):
        self.now, self.records, self.body = 1000.0, [], support.Tool()
        redacts = hooked(before_tool=redacts_secret, after_tool=redacts_secret)
        self.bus = Bus(
            [redacts, hooked("policy", before_tool=policy)],
            store=OwnStore(),
            approver=approver,
            observers=[self.records.append],
            clock=lambda: self.now,
            **options,
        )

    async def call(self, call=CALL, resumed=None, *, session="s", can_pause=True, **tags):
        """The model's text, or the pause."""
        turn = Turn(self.bus, session=session, tags=tags, can_pause=can_pause)
        turn.require_tools([REFUND])
        try:
            result = await turn.tool(call, self.body, resumed=resumed)
        except Paused as paused:
            return paused
        if turn.stop:
            raise turn.stop
        return as_text(result)

    async def resume(self, paused, answer):
        return await self.call(paused.call, (paused.request.id, answer))

    @property
    def paid(self):
        return [dict(call.args) for call in self.body.calls]


@pytest.fixture(params=["pause", ApprovalQueue()], ids=["pause", "queue"])
def desk(request):
    return Desk(request.param)


async def test_an_edit_answers_the_asks_that_the_approver_saw(desk):
    await desk.resume(await desk.call(), Approval(True, by="ana", args={"amount": 250}))
    assert desk.paid == [{"amount": 250}]
    [yes] = [r for r in desk.records if (r.hook, r.verdict) == ("approval", "allow")]
    assert yes.hops[0].details == {"by": "ana", "edited": True}


async def test_a_deny_beats_an_edit(desk):
    assert NO.code in await desk.resume(await desk.call(), Approval(True, args={"amount": 2000}))
    assert desk.paid == []


@pytest.mark.parametrize(
    ("edit", "reason", "final"),
    [
        ({"amount": 600}, "huge", {"amount": 600}),
        ({"amount": 5, "memo": SECRET}, "arguments_changed", {"amount": 5, "memo": "[X]"}),
    ],
)
async def test_a_new_ask_or_other_arguments_make_a_new_request(desk, edit, reason, final):
    again = await desk.resume(await desk.call(), Approval(True, args=edit))
    assert (again.request.reasons[-1].code, again.request.call.args, desk.paid) == (
        reason,
        final,
        [],
    )
    await desk.resume(again, Approval(True))
    assert desk.paid == [final]


@pytest.mark.parametrize("args", [{}, {"amount": "250"}, {"amount": 1, "dry_run": True}])
async def test_an_edit_that_does_not_fit_changes_nothing(desk, args):
    paused = await desk.call()
    with pytest.raises(ConfigError, match="do not fit refund"):
        await desk.resume(paused, Approval(True, args=args))
    await desk.resume(paused, Approval(True))
    assert desk.paid == [CALL.args]


async def test_an_edit_is_bound_to_its_session(desk):
    resumed = (await desk.call()).request.id, Approval(True, args={"amount": 1})
    assert "approval_mismatch" in await desk.call(CALL, resumed, session="other")


async def test_the_model_reads_a_note_as_the_guards_left_it(desk):
    told = await desk.resume(await desk.call(), Approval(False, note=f"Ask about {SECRET}."))
    assert ("Ask about [X]." in told, holds(desk.records, SECRET), desk.paid) == (True, False, [])


async def test_an_inline_approver_can_edit_too():
    desk = Desk(lambda request: Approval(True, args={"amount": request.call.args["amount"] // 2}))
    await desk.call()
    assert desk.paid == [{"amount": 200}]
    async with desk.bus.run() as run:
        assert (await run.check(CALL)).args == {"amount": 200}


async def test_only_the_queue_stores_arguments_and_only_until_it_is_settled(desk):
    paused = await desk.call()
    assert holds(desk.bus.store, "the model's") is (
        paused.request in await desk.bus.approvals.pending()
    )
    await desk.resume(paused, Approval(True))
    assert not holds(desk.bus.store, "the model's")


async def test_requests_are_listed_oldest_first_by_page_tag_and_session():
    desk = Desk(ApprovalQueue())
    made = [await desk.call(session=f"s/{n % 3}", tenant=f"t={n % 2}", app="a") for n in range(7)]
    requests, pending = [paused.request for paused in made], desk.bus.approvals.pending
    assert await pending() == requests
    assert (requests[0].created_at, requests[0].expires_at) == (1000, 1000 + 24 * 3600)
    assert await pending(limit=2, after=requests[1]) == requests[2:4]
    assert await pending(tags={"app": "a", "tenant": "t=1"}) == requests[1::2]
    assert await pending(session="s/0", tags={"tenant": "t=0"}) == requests[::6]
    await desk.bus.approvals.decide(requests[2].id, False)
    assert await pending(limit=2, after=requests[2].id) == requests[3:5]


async def test_a_request_is_decided_once_and_that_decision_stands():
    desk = Desk(ApprovalQueue())
    paused, approvals = await desk.call(), desk.bus.approvals
    with pytest.raises(ConfigError, match="amount must have type 'integer'"):
        await approvals.decide(paused.request.id, True, args={"amount": SECRET})
    decided = await approvals.decide(paused.request.id, False, by="ana", note="No.")
    assert (decided.status, decided.decision) == ("rejected", Approval(False, by="ana", note="No."))
    with pytest.raises(ConfigError, match="already rejected"):
        await approvals.decide(decided.id, True)
    with pytest.raises(ConfigError, match="No request has this id"):
        await approvals.decide("nonsense", True)
    assert "rejected. No." in await desk.resume(paused, Approval(True))
    assert (desk.paid, (await approvals.get(decided.id)).decision.by) == ([], "ana")


async def test_a_withdrawn_request_never_runs_even_if_it_was_approved():
    desk = Desk(ApprovalQueue())
    paused = await desk.call()
    decided = await desk.bus.approvals.decide(paused.request.id, True)
    await desk.bus.approvals.withdraw(decided.id, by="bo")
    assert desk.records[-1].code == "approval_withdrawn"
    await desk.resume(paused, decided.decision)
    assert desk.paid == []


@pytest.mark.parametrize("by_the_store", [False, True])
async def test_an_expiry_is_on_the_record_once(by_the_store):
    desk = Desk(ApprovalQueue(), approval_ttl=60)
    id = (await desk.call()).request.id
    desk.now += 61
    if by_the_store:
        await desk.bus.store.update(f"approval/{id}", lambda _: None)
    assert await desk.bus.approvals.pending() == []
    with pytest.raises(ConfigError, match="has expired"):
        await desk.bus.approvals.decide(id, True)
    assert [record.code for record in desk.records].count("approval_expired") == 1
    assert not holds(desk.bus.store, "the model's")


async def first_request(bus):
    while not (page := await bus.approvals.pending()):
        await anyio.sleep(0.001)
    return page[0]


async def test_a_run_that_waits_gets_the_decision():
    desk = Desk(ApprovalQueue(wait=60))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.call)
        await desk.bus.approvals.decide(await first_request(desk.bus), True, args={"amount": 9})
    assert desk.paid == [{"amount": 9}]


async def test_a_run_that_is_cancelled_or_cannot_pause_withdraws_its_request():
    desk = Desk(ApprovalQueue(wait=60))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.call)
        request = await first_request(desk.bus)
        tasks.cancel_scope.cancel()
    assert (await desk.bus.approvals.get(request.id)).status == "withdrawn"
    desk = Desk(ApprovalQueue(wait=0.01))
    assert "approval_pending" in await desk.call(can_pause=False)
    assert (await desk.bus.approvals.pending(), desk.paid) == ([], [])


async def test_a_function_behind_the_bus_gives_the_queue_its_schema():
    bus = Bus([hooked(before_tool=policy)], store=":memory:", approver=ApprovalQueue(wait=60))

    @bus.tool
    async def refund(amount: int):
        raise AssertionError

    async def rejected():
        with pytest.raises(Denied, match="approval_rejected"):
            await refund(5)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(rejected)
        request = await first_request(bus)
        with pytest.raises(ConfigError, match="do not fit"):
            await bus.approvals.decide(request, True, args={"amuont": 1})
        await bus.approvals.decide(request, False)


@pytest.mark.parametrize(
    "guard",
    [hooked(on_start=crashes), hooked(on_start=lambda run: None).using(needs_tags=["tenant"])],
)
async def test_every_failed_run_is_on_the_record_once(guard):
    records = []
    with pytest.raises(RuntimeError):
        async with Bus([guard], observers=[records.append]).run():
            pass
    assert [record.verdict for record in records] == ["failed"]
