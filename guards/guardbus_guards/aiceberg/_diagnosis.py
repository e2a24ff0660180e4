"""Says why an HTTP client failed, and whether the request can have reached the service.

Nothing is quoted from the exception, which may hold the key or a proxy's password.
"""

from __future__ import annotations

import socket
import ssl
from collections.abc import Iterator

from ._errors import NotSent, ServiceError

# Matched by name, since httpx and httpx2 have separate classes.
_NEVER_SENT = {
    "ConnectError": "Cannot connect to Aiceberg (ConnectError). Check the URL and the network.",
    "ConnectTimeout": "Cannot connect to Aiceberg (ConnectTimeout). Check the URL and the network.",
    "PoolTimeout": "The client given as client= had no free connection in time. Raise its limits.",
    "ProxyError": "The proxy refused to connect to Aiceberg. Check its password and its rules.",
}
# Matched by class, since macOS and Windows word their certificate errors differently.
_ROOT_CAUSES = {
    ssl.SSLCertVerificationError: (
        "Aiceberg's TLS certificate is not trusted. Check the URL, or name your organisation's "
        "certificate authority in SSL_CERT_FILE."
    ),
    ssl.SSLError: "The TLS handshake with Aiceberg failed. Check the URL's scheme and port.",
    socket.gaierror: "The host name of Aiceberg, or of the proxy, was not found. Check the URL.",
}


def of_request(error: Exception) -> ServiceError:
    kind = type(error).__name__
    if kind not in _NEVER_SENT:
        return ServiceError(f"The request to Aiceberg broke off ({kind}).")
    for root, message in _ROOT_CAUSES.items():
        if any(isinstance(cause, root) for cause in _causes(error)):
            return NotSent(message)
    return NotSent(_NEVER_SENT[kind])


def of_new_client(error: Exception) -> NotSent:
    """A client reads the environment's proxies and certificates when it is made."""
    if isinstance(error, OSError):
        fix = "Check that SSL_CERT_FILE names a readable file in PEM format"
    elif isinstance(error, ImportError):
        fix = "A SOCKS proxy in the environment needs httpx2[socks]: install that, or unset it"
    else:
        fix = "Write HTTPS_PROXY, HTTP_PROXY and ALL_PROXY as http://HOST:PORT, or unset them"
    return NotSent(f"No HTTP client could be made ({type(error).__name__}). {fix}.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
