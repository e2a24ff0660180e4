"""Certificates, proxies and callers' clients. Every address is on loopback."""

import socket
import ssl
import sys
import traceback
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import httpx
import httpx2
import pytest

from guardbus import Denied, GuardFailed
from guardbus_guards.aiceberg import _pool
from guardbus_guards.aiceberg.standin import StandIn, _server

from .support import ask

pytestmark = pytest.mark.anyio

libraries = pytest.mark.parametrize("library", [httpx, httpx2], ids=["httpx", "httpx2"])


@pytest.fixture(autouse=True)
def no_network_settings(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy", "ssl_cert_file"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def as_if_remote(monkeypatch):
    monkeypatch.setattr(_pool, "_is_loopback", lambda url: False)


@pytest.fixture
def https(standin):
    return standin.url.replace("http:", "https:")


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    """Makes the stand-in speak TLS, and gives the file of its self-signed certificate."""
    x509 = pytest.importorskip("cryptography.x509")
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=stand-in")
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    )
    signed = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, file = serialization.Encoding.PEM, tmp_path / "stand-in.pem"
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    file.write_bytes(private + signed.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)

    def accept(server):
        connection, peer = server.socket.accept()
        return context.wrap_socket(connection, server_side=True), peer

    monkeypatch.setattr(_server._Server, "get_request", accept)
    return file


async def failure_of(guard):
    with pytest.raises(GuardFailed) as failed:
        await ask(guard)
    return "".join(traceback.format_exception(failed.value))


@pytest.mark.usefixtures("certificate")
async def test_an_unknown_certificate_is_sent_nothing(standin, aiceberg, https):
    assert "certificate is not trusted" in await failure_of(aiceberg(url=https))
    assert standin.requests == []


async def test_a_certificate_can_be_trusted_by_name(aiceberg, https, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with pytest.raises(Denied):
        await ask(aiceberg(url=https), "forbidden")


async def test_a_port_that_speaks_no_tls_is_named(aiceberg, https, monkeypatch):
    def answer_at_once(handler):
        handler.request.recv(65536)
        handler.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    monkeypatch.setattr(_server._Handler, "handle", answer_at_once)
    assert "TLS handshake" in await failure_of(aiceberg(url=https))


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        (ssl.SSLCertVerificationError("as macOS or Windows words it"), "is not trusted"),
        (socket.gaierror(), "was not found"),
    ],
)
async def test_a_cause_is_known_by_its_class_whatever_its_words(aiceberg, cause, message):
    def fail(request):
        raise httpx2.ConnectError("") from cause

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(fail)) as client:
        assert message in await failure_of(aiceberg(client=client))


@pytest.mark.usefixtures("as_if_remote")
async def test_the_environments_proxy_is_used_and_its_refusal_is_named(
    standin, aiceberg, https, monkeypatch
):
    with StandIn() as proxy:  # it refuses CONNECT
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        assert "The proxy refused" in await failure_of(aiceberg(url=https))
    assert (proxy.connections_made, standin.connections_made) == (3, 0)


@pytest.mark.usefixtures("as_if_remote")
@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("SSL_CERT_FILE", "absent.pem", "Check that SSL_CERT_FILE"),
        ("SSL_CERT_FILE", __file__, "Check that SSL_CERT_FILE"),
        ("ALL_PROXY", "socks5://me:s3cret@127.0.0.1:9", "httpx2[socks]"),
        ("ALL_PROXY", "socks://me:s3cret@127.0.0.1:9", "http://HOST:PORT"),
        ("HTTPS_PROXY", "http://127.0.0.1:s3cret", "http://HOST:PORT"),
    ],
)
async def test_a_network_setting_that_cannot_work_is_named_without_its_value(
    aiceberg, https, monkeypatch, name, value, fix
):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv(name, value)
    failure = await failure_of(aiceberg(url=https))
    assert fix in failure
    assert "s3cret" not in failure


@libraries
async def test_a_callers_client_that_is_full_or_closed_is_named(standin, aiceberg, library):
    options = {"limits": library.Limits(max_connections=1), "trust_env": False, "verify": False}
    async with library.AsyncClient(timeout=library.Timeout(5, pool=0.01), **options) as client:
        screen = aiceberg(client=client)
        async with client.stream("POST", standin.url):
            assert "no free connection" in await failure_of(screen)
    assert "client= is closed" in await failure_of(screen)


@libraries
async def test_a_callers_client_keeps_its_own_headers_as_they_change(aiceberg, library):
    seen = []

    async def note(request):
        seen.append((request.headers["user-agent"], request.headers["authorization"]))

    options = {"event_hooks": {"request": [note]}, "trust_env": False, "verify": False}
    async with library.AsyncClient(**options) as client:
        screen = aiceberg(client=client)
        client.headers.update({"user-agent": "shop", "authorization": "for-another-service"})
        await ask(screen)
    assert set(seen) == {("shop", "stand-in-key")}


async def test_the_guards_own_requests_have_each_header_once(standin, aiceberg, monkeypatch):
    seen, serve = [], _server._Handler._serve

    def note(handler, raw):
        seen.append((sorted((n.lower(), v) for n, v in handler.headers.items()), len(raw)))
        serve(handler, raw)

    monkeypatch.setattr(_server._Handler, "_serve", note)
    await ask(aiceberg(headers={"User-Agent": "shop"}), "caf\xe9")
    headers, length = seen[0]
    assert headers == [
        ("authorization", "stand-in-key"),
        ("content-length", str(length)),
        ("content-type", "application/json"),
        ("host", f"127.0.0.1:{standin.port}"),
        ("user-agent", "shop"),
    ]
