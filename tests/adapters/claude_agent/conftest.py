from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("claude_agent_sdk") else ["test_*.py"]


@pytest.fixture
def anyio_backend():
    return "asyncio"
