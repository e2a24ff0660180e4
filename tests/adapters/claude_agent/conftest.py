import pytest


def pytest_pycollect_makemodule():
    pytest.importorskip(
        "claude_agent_sdk",
        reason="The Claude Agent SDK is not installed. Its nox session runs these tests.",
    )


@pytest.fixture
def anyio_backend():
    return "asyncio"
