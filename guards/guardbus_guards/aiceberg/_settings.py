"""The URL, key and policy. They are checked once, when the guard is made."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from guardbus import ConfigError

_PATH = "/eap/v1/event"
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_PRINTABLE_ASCII = re.compile(r"[ -~]+")
_HOST_NAME = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?")
_URL_PATH = re.compile(r"[\w/.~%!$&()*+,;=:@-]*")
_OUR_HEADERS = ("content-type", "content-length", "transfer-encoding")


@dataclass(frozen=True, slots=True)
class Names:
    """What the user calls each setting, so that an error points at what they wrote."""

    url: str = "url="
    api_key: str = "api_key="
    profile_id: str = "profile_id="
    use_case_id: str = "use_case_id="
    headers: str = "headers="


@dataclass(frozen=True, slots=True)
class Settings:
    endpoint: str
    selector: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)


def check_settings(
    names: Names,
    *,
    url: str | None = None,
    api_key: str | None = None,
    profile_id: str | None = None,
    use_case_id: str | None = None,
    headers: Mapping[str, str] | None = None,
    if_missing: str = "",
) -> Settings:
    """Raises `ConfigError`, which names the setting and never shows its value.

    `if_missing` is added to the message about a setting that is not there.
    """
    extra = _headers(headers or {}, names.headers)
    url = _text(url, names.url)
    key = _key(_text(api_key, names.api_key), extra.pop("authorization", None), names)
    selector = _selector(profile_id, use_case_id, names)
    if not (url and key and selector):
        wanted = {
            f"{names.url} (the address that Aiceberg issued to you; there is no default)": url,
            f"{names.api_key} (or an Authorization entry in {names.headers})": key,
            f"{names.profile_id} or {names.use_case_id}": selector,
        }
        missing = "; ".join(name for name, value in wanted.items() if not value)
        raise ConfigError(f"Aiceberg is not fully configured. Set {missing}. {if_missing}".strip())
    return Settings(
        _endpoint(url, names.url),
        selector,
        {**extra, "authorization": key, "content-type": "application/json"},
    )


def _text(value: object, name: str) -> str | None:
    """The trimmed value, or None for a blank one."""
    if value is None:
        return None
    if not isinstance(value, str):
        raise ConfigError(f"{name} must be a string, not {type(value).__name__}.")
    text = value.strip()
    if text and not _PRINTABLE_ASCII.fullmatch(text):
        raise ConfigError(
            f"{name} holds a line break or a character outside ASCII, such as a curly quote. "
            "Type or paste it again as plain text."
        )
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        raise ConfigError(
            f"{name} has quotes as part of its value. Remove the quotes: `set` on Windows and "
            "Docker's --env-file keep them."
        )
    return text or None


def _headers(headers: object, name: str) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise ConfigError(f'{name} must map header names to values, as in {{"X-Team": "a"}}.')
    checked: dict[str, str] = {}
    for header, value in headers.items():
        if not (isinstance(header, str) and _HEADER_NAME.fullmatch(header)):
            raise ConfigError(f"{name} has a key that is not a valid HTTP header name.")
        text = _text(value, f"The {header} entry of {name}")
        if text is None or header.lower() in _OUR_HEADERS:
            continue
        if checked.setdefault(header.lower(), text) != text:
            raise ConfigError(f"{name} gives {header} twice, with different values. Keep one.")
    return checked


def _key(api_key: str | None, authorization: str | None, names: Names) -> str | None:
    if api_key and authorization and api_key != authorization:
        raise ConfigError(
            f"{names.api_key} and the Authorization entry of {names.headers} differ. Keep one."
        )
    return api_key or authorization


def _selector(profile_id: object, use_case_id: object, names: Names) -> dict[str, str]:
    given = {
        "profile_id": _text(profile_id, names.profile_id),
        "use_case_id": _text(use_case_id, names.use_case_id),
    }
    if all(given.values()):
        raise ConfigError(
            f"Both {names.profile_id} and {names.use_case_id} are set, and Aiceberg takes "
            "exactly one. Remove the other."
        )
    return {key: value for key, value in given.items() if value}


def _endpoint(url: str, name: str) -> str:
    """The full URL of the event endpoint. `url` may leave out all or the end of its path."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.port != 0 and _is_host(parts.hostname)
    except ValueError:
        valid = False
    if not (valid and _URL_PATH.fullmatch(parts.path)):
        raise ConfigError(f"{name} is not a URL. Write it as https://HOST or https://HOST{_PATH}.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ConfigError(
            f"{name} must not hold a user name, a password, a query or a fragment, since URLs "
            "are logged. Send credentials as the key or as headers."
        )
    path = parts.path.rstrip("/")
    if not path.endswith("/event"):
        path = re.sub(r"/eap(/v1)?$", "", path) + _PATH
    return f"{parts.scheme}://{parts.netloc}{path}"


def _is_host(host: str | None) -> bool:
    if host and (":" in host or host.replace(".", "").isdecimal()):
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return False
        return True
    return bool(_HOST_NAME.fullmatch(host or ""))
