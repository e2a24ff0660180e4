import anyio
import pytest

from .desk import Desk, refund_cap

pytestmark = pytest.mark.anyio


def approver(answer=True, meanwhile=None):
    async def approve(request):
        approve.asked.append(request.call.args["amount"])
        if meanwhile:
            await meanwhile()
        return answer

    approve.asked = []
    return approve


async def test_the_threshold_is_cumulative_and_the_limit_is_never_asked_about(store):
    person = approver()
    desk = Desk(refund_cap(1000, ask_above=500), store=store, approver=person)
    assert await desk.refunds(420, 80, 340, 161) == ["ran", "ran", "ran", "spend_cap"]
    assert person.asked == [340]
    assert await desk.spent() == 840


@pytest.mark.parametrize(
    ("person", "code"), [(None, "spend_approval"), (approver(False), "approval_rejected")]
)
async def test_a_call_that_is_not_approved_does_not_run_or_count(person, code):
    desk = Desk(refund_cap(1000, ask_above=500), approver=person)
    assert await desk.refund(840) == code
    assert (desk.ran, await desk.spent()) == ([], 0)


async def test_the_approver_is_told_the_total_and_its_ledger():
    async def person(request):
        reasons.extend((reason.message, reason.details) for reason in request.reasons)
        return True

    reasons, desk = [], Desk(refund_cap(1000, ask_above=500), approver=person)
    await desk.refunds(420, 421)
    message = "This brings the total to 841, which needs approval."
    assert reasons == [(message, {"ledger": "refund.amount"})]


async def test_two_calls_at_once_cannot_both_slip_under_the_threshold(store):
    person = approver(False)
    desk = Desk(refund_cap(1000, ask_above=500), store=store, approver=person)
    await desk.refund(420, body=lambda: desk.refund(421))
    assert (person.asked, len(desk.ran)) == ([421], 1)


async def test_the_limit_is_checked_again_after_approval(store):
    person = approver(meanwhile=lambda: desk.refund(400))
    desk = Desk(refund_cap(1000, ask_above=500), store=store, approver=person)
    assert await desk.refund(840) == "spend_cap"
    assert await desk.spent() == 400


async def test_nobody_is_asked_about_a_call_that_another_cap_refuses():
    person = approver()
    desk = Desk(refund_cap(1000, ask_above=0), refund_cap(500, window="day"), approver=person)
    assert await desk.refund(840) == "spend_cap"
    assert person.asked == []


async def test_nothing_is_held_while_the_approver_thinks():
    async def look():
        await anyio.lowlevel.checkpoint()
        seen.append(await desk.spent())

    seen = []
    asking = refund_cap(1000, window="day", ask_above=0)
    desk = Desk(refund_cap(), asking, approver=approver(meanwhile=look))
    assert await desk.refund(100) == "ran"
    assert (seen, await desk.spent()) == ([0], 100)
