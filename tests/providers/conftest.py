import pytest

from .server import serving


@pytest.fixture
def anyio_backend():
    return "asyncio"  # The providers' clients run on nothing else.


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path):
    """No client may look for credentials, or go anywhere but to the address that it is given."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("no_proxy", "*")
