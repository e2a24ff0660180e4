"""Reads the settings from the environment and from a `.env` file, and changes neither."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from guardbus import ConfigError

from ._settings import Names, Settings, check_settings

# Each setting's variables, the preferred one first.
_VARIABLES = {
    "url": ("AICEBERG_API_URL",),
    "api_key": ("AICEBERG_API_KEY",),
    "profile_id": ("AICEBERG_PROFILE_ID", "PROFILE_ID"),
    "use_case_id": ("AICEBERG_USE_CASE_ID", "USE_CASE_ID"),
    "headers": ("DEFAULT_HEADERS",),
}
_REFERENCE = re.compile(r"\$\{([^}:]*)(?::-([^}]*))?\}")  # ${NAME} or ${NAME:-default}

EnvFile = str | os.PathLike[str] | None


def settings_from_env(env_file: EnvFile = None) -> Settings:
    """The environment wins over the file. With no file named, `./.env` is read if it exists."""
    if not isinstance(env_file, str | os.PathLike | None):
        raise ConfigError(f"env_file= takes a file path, not {type(env_file).__name__}.")
    if env_file is None and Path(".env").is_file():
        env_file = ".env"
    saved = {} if env_file is None else _read(Path(env_file))
    values: dict[str, Any] = {}
    names: dict[str, str] = {}
    for setting, variables in _VARIABLES.items():
        names[setting], values[setting] = _look_up(variables, saved)
    if values["headers"]:
        values["headers"] = _json_object(values["headers"], names["headers"])
    return check_settings(Names(**names), **values, if_missing=_where_we_looked(env_file, saved))


def _where_we_looked(env_file: EnvFile, saved: Mapping[str, str]) -> str:
    """A hint for a missing setting, which is usually in another folder or has another name."""
    if env_file is None:
        text = "Only the environment was read, since the working directory has no .env."
    else:
        text = f"The environment and {os.fspath(env_file)} were read."
    ours = {name for name in (*saved, *os.environ) if re.fullmatch(r"AICEBERG_[A-Z_]+", name)}
    if unknown := sorted(ours.difference(*_VARIABLES.values())):
        text += f" These variables are set, but the guard does not use them: {', '.join(unknown)}."
    return text


def _look_up(variables: tuple[str, ...], saved: Mapping[str, str]) -> tuple[str, str | None]:
    """The variable that gives a setting, and its value. A blank one counts as unset."""
    preferred = variables[0]
    # A short name such as PROFILE_ID may belong to another program, so it overrides nothing.
    sources = [os.environ] if os.environ.get(preferred, "").strip() else [saved, os.environ]
    found = {
        name: value
        for source in sources
        for name in variables
        if (value := source.get(name, "").strip())
    }
    if len(set(found.values())) > 1:
        raise ConfigError(f"{' and '.join(found)} are both set, to different values. Keep one.")
    return next(iter(found.items()), (preferred, None))


def _json_object(text: str, name: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ConfigError(
            f"{name} is not a JSON object. Write it with double quotes inside and single quotes "
            f"""around it: {name}='{{"Authorization": "YOUR-KEY"}}'."""
        )
    return value


def _read(path: Path) -> dict[str, str]:
    """The file's variables. python-dotenv skips a malformed line, and logs its number."""
    from dotenv import dotenv_values

    try:
        raw = (path.expanduser() if path.parts[:1] == ("~",) else path).read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    # Our values are ASCII, so a legacy code page can only spoil other programs' lines.
    text = io.StringIO(raw.decode(json.detect_encoding(raw), "replace"), newline=None)
    saved: dict[str, str] = {}

    def expand(reference: re.Match[str]) -> str:
        # python-dotenv's own expansion would prefer the file to the environment.
        return os.environ.get(reference[1], saved.get(reference[1], reference[2] or ""))

    for name, value in dotenv_values(stream=text, interpolate=False).items():
        saved[name] = saved[name.upper()] = _REFERENCE.sub(expand, value or "")
    return saved
