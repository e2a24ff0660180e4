import pytest

from guardbus import Deny, Flag, Guard, Input, Rewrite, ToolCall, guard


@pytest.fixture
def guards():
    """A chain that answers an input by what it says, and refuses the tools that start with rm."""

    class Desk(Guard):
        def on_input(self, event, run):
            if event.text == "deny":
                return Deny("forbidden", details={"kinds": {"WORD": 1}})
            if event.text == "flag":
                return Flag("odd")
            if event.text == "rewrite":
                return Rewrite(Input("other"))
            if event.text == "crash":
                raise KeyError(event.text)

    @guard
    def flaky(event: Input, run):
        if event.text == "skip":
            raise TimeoutError

    @guard
    def trial(event: Input, run):
        return Deny("would_deny") if event.text == "shadow" else None

    @guard
    def no_removal(call: ToolCall, run):
        return Deny(f"no_{call.name}") if call.name.startswith("rm") else None

    return [Desk(), flaky.using(fail_open=True), trial.using(shadow=True), no_removal]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"
