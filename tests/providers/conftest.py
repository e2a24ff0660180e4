import socket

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
    settings = {
        "AWS_ACCESS_KEY_ID": "none",
        "AWS_SECRET_ACCESS_KEY": "none",
        "AWS_REGION_NAME": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "NO_GCE_CHECK": "true",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_MODE": "PRODUCTION",  # Otherwise it loads a .env file.
        "no_proxy": "*",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)

    def look_up(host, *args, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            stopped.append(host)
            raise socket.gaierror("Tests stay on loopback.")
        return real(host, *args, **options)

    stopped, real = [], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    yield
    assert stopped == []
