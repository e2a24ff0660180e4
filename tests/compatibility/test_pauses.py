"""A paused run that 0.2.0 saved resumes, and remembers what the guards had decided."""

import shutil
from pathlib import Path

import pytest

from . import sets_with
from .pauses import FRAMEWORKS

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("version", sets_with("pauses"))
@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_a_withdrawn_tool_stays_withdrawn(framework, version, tmp_path):
    folder = Path(__file__).parent / version / "pauses"
    paused = framework(shutil.copytree(folder, tmp_path / "files"))
    await paused.resume()
    assert paused.ran == ["refund"]
