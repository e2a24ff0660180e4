import json
import logging

import pytest
import structlog

from guardbus import Bus, ConfigError, Input, ToolCall
from guardbus.observers import Structlog

from .support import HOSTILE, check

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def default_configuration():
    yield
    structlog.reset_defaults()


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("hello", "debug"),
        ("flag", "info"),
        ("rewrite", "info"),
        ("shadow", "info"),
        ("deny", "warning"),
        ("skip", "warning"),
        ("crash", "error"),
    ],
)
async def test_the_level_follows_the_gravest_hop(guards, text, level):
    with structlog.testing.capture_logs() as lines:
        await check(Bus(guards, observers=[Structlog()]), Input(text))
    assert [line["log_level"] for line in lines] == [level]


async def test_a_configuration_made_after_the_bus_decides_format_level_and_context(guards, capsys):
    bus = Bus(guards, observers=[Structlog()])
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, structlog.processors.JSONRenderer()],
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
    )
    with structlog.contextvars.bound_contextvars(request="q-1"):
        await check(bus, Input("hello"), Input("deny"), session="s-1")

    line = json.loads(capsys.readouterr().out)
    assert line["event"] == "guardbus.on_input"
    assert (line["request"], line["session_id"]) == ("q-1", "s-1")
    assert (line["verdict"], line["guard"], line["code"]) == ("deny", "Desk", "forbidden")
    assert line["hops"][0]["details"] == {"kinds": {"WORD": 1}}


async def test_it_configures_nothing(guards):
    await check(Bus(guards, observers=[Structlog()]), Input("hello"))
    assert not structlog.is_configured()


async def test_through_the_logging_module_the_logger_is_named_guardbus(guards, caplog):
    structlog.configure(
        processors=[structlog.stdlib.render_to_log_kwargs],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    await check(Bus(guards, observers=[Structlog()]), Input("deny"))
    [line] = caplog.records
    assert (line.name, line.levelname, line.code) == ("guardbus", "WARNING", "forbidden")


async def test_a_given_logger_keeps_its_bindings(guards):
    with structlog.testing.capture_logs() as lines:
        observer = Structlog(structlog.get_logger().bind(team="refunds"))
        await check(Bus(guards, observers=[observer]), Input("deny"))
    assert lines[0]["team"] == "refunds"


async def test_a_name_from_the_model_cannot_steer_the_console(guards, capsys):
    structlog.configure(processors=[structlog.dev.ConsoleRenderer(colors=False)])
    await check(Bus(guards, observers=[Structlog()]), ToolCall("rm\x1b[2J"), ToolCall(HOSTILE))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 2
    assert all(line.isprintable() for line in lines)


def test_a_logger_from_the_logging_module_is_refused_with_the_fix():
    with pytest.raises(ConfigError, match="wrap_logger"):
        Structlog(logging.getLogger("app"))
