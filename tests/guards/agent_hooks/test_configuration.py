import subprocess
import sys

import pytest
from agent_hooks import HostRegistry, HostSurface, InterceptionEmitter

from guardbus import ConfigError
from guardbus_guards import AgentHooks

from .support import At


async def async_sink(record):
    pass


def buffered_emitter():
    surface = HostSurface.from_capabilities(["model_calls", "tool_calls", "host_declaration"])
    document = {"declaration": "agent-hooks-declaration/1.0", "bindings": []}
    return InterceptionEmitter.from_declaration_value(document, HostRegistry(surface))


@pytest.mark.parametrize(
    ("interceptors", "options", "fix"),
    [
        ([], {}, "no interceptor"),
        (At(), {}, "takes a list"),
        ([At], {}, r"Pass an instance: At\(\)"),
        ([print], {}, "print is not an interceptor"),
        ([At()], {"mode": "audit"}, '"evaluate_only"'),
        ([At()], {"resolver": print}, r"Bus\(approver=\)"),
        ([At()], {"record_sink": []}, "records.append"),
        ([At()], {"record_sink": async_sink}, "synchronous function"),
        ([At()], {"agent_id": ""}, "agent_id="),
        ([At()], {"incremental": "yes"}, "True or False"),
        (InterceptionEmitter(), {"mode": "enforce"}, "its own resolver and mode"),
        (buffered_emitter(), {"incremental": True}, "promises buffered output"),
    ],
)
def test_a_wrong_set_up_is_refused_with_the_fix(interceptors, options, fix):
    with pytest.raises(ConfigError, match=fix):
        AgentHooks(interceptors, **options)


def test_without_the_sdk_the_name_imports_and_the_guard_says_what_to_install():
    program = """
import sys
sys.modules["agent_hooks"] = None
from guardbus import ConfigError
from guardbus_guards import AgentHooks
try:
    AgentHooks([])
except ConfigError as error:
    print(error)
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert 'pip install ".[agent-hooks]"' in finished.stdout, finished.stderr
