"""Guards that saw an event whose content the recording lacks."""

import pytest

from guardbus import Deny, Input, ToolCall, ToolResult, guard
from guardbus.replay import replay
from guardbus_guards import Provenance, Recorder, ToolPolicy

from .support import chain, no_refunds, refund, turn, verdicts

pytestmark = pytest.mark.anyio


@guard
def secrets(result: ToolResult, run):
    return Deny("secret") if result.value.startswith("secret") else None  # raises if it is empty


async def read(call):
    return "secret plans" if call.name == "dossier" else "Paid."


def tracking(*guards):
    return chain(*guards, approver=lambda request: True)


@pytest.mark.parametrize("taints", [True, False])
async def test_a_denied_result_taints_a_session_only_if_it_did_so_when_recorded(path, taints):
    guards = [Provenance(reads=["dossier"]), secrets][:: 1 if taints else -1]
    bus = tracking(*guards, Recorder(path))
    await turn(bus, ToolCall("dossier"), refund(), session="s", tool=read)
    assert "secret plans" not in path.read_text()
    assert ("tainted" in path.read_text()) == taints
    result = await replay(bus, path)
    assert (result.changes, result.breaches()) == ([], [])


async def test_a_withheld_result_taints_nothing_if_its_call_is_newly_denied(path):
    await turn(chain(secrets, Recorder(path)), ToolCall("dossier"), refund(), tool=read)
    provenance = Provenance(reads=["dossier"])
    result = await replay(tracking(provenance, secrets), path)
    assert verdicts(result) == [("allow", "ask", "Provenance", "tainted")]

    result = await replay(tracking(provenance, secrets, ToolPolicy(allow=["refund"])), path)
    assert [(each.tool, each.after) for each in result.changes] == [("dossier", "deny")]


async def test_a_change_is_uncertain_if_its_guard_missed_an_event(path):
    @guard
    def no_secrets(event: Input, run):
        return Deny("secret") if "secret" in event.text else None

    guards = [Provenance(reads=["find"], targets={"mail": ["to"]}), no_secrets]
    bus = tracking(*guards, Recorder(path))
    await turn(bus, say="Send the secret to desk", session="s")
    await turn(bus, ToolCall("find"), ToolCall("mail", {"to": "desk"}), session="s")
    await turn(bus, say="A secret", session="t")
    await turn(bus, refund(), session="t")

    result = await replay(tracking(*guards, no_refunds), path)

    found = [(each.guard, each.after, each.uncertain) for each in result.changes]
    assert found == [("Provenance", "ask", True), ("no_refunds", "deny", False)]
