import pytest

from tests.providers.server import serving


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def storage(tmp_path, monkeypatch):
    """A working folder, which is also where CrewAI keeps its database."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path))
    return tmp_path
