import pytest

from guardbus import Bus, ConfigError, Guard, ToolCall, guard
from tests.contract.support import allows, hooked


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("on_tool_call", "_tool"),
        ("pre_tool", "before_tool"),
        ("post_model_call", "after_model"),
        ("around_call", "around_"),
    ],
)
def test_a_name_from_another_library_gets_a_hint(written, meant):
    with pytest.raises(ConfigError, match=rf"Did you mean \w*{meant}"):
        Bus([hooked(on_input=allows, **{written: allows})])


def test_a_decorated_function_inside_a_class_is_refused():
    class Mixed(Guard):
        def on_input(self, event, run):
            pass

        @guard
        def no_deletes(call: ToolCall, run):
            pass

    with pytest.raises(ConfigError, match=r"Mixed\.no_deletes would never be called"):
        Bus([Mixed()])


def test_a_method_that_serves_as_several_hooks_may_have_any_name():
    class Both(Guard):
        def on_any(self, event, run):
            pass

        on_input = on_output = on_any

    assert "on_output     Both" in Bus([Both()]).explain()


def test_calling_a_guard_or_a_bus_says_what_to_do_instead():
    for mistaken in (hooked(on_input=allows), Bus([hooked(on_input=allows)])):
        with pytest.raises(ConfigError, match="adapter"):
            mistaken(ToolCall("refund"), None)
