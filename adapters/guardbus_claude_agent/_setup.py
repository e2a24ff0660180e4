"""The options that Claude Code is started with, and those that would get round the guards."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import httpx2
from claude_agent_sdk import ClaudeAgentOptions

from guardbus import ConfigError

from ._gateway import TOKEN_HEADER
from ._servers import own_tools

_NO_HOOKS = "CLAUDE_CODE_SIMPLE"
_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "GATEWAY")
_PROVIDERS_OF_ANTHROPIC = ("ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_OTHER_ROUTES = [f"CLAUDE_CODE_USE_{name}" for name in _PROVIDERS + _PROVIDERS_OF_ANTHROPIC]
_OTHER_ROUTES += ["ANTHROPIC_UNIX_SOCKET"]
_OURS = ("ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS")


def prepared(options: ClaudeAgentOptions, *, gateway: bool) -> ClaudeAgentOptions:
    """A copy of `options` in which all work belongs to one prompt of a known session."""
    if not options.fork_session and options.continue_conversation:
        raise ConfigError(
            "With continue_conversation, guards would not know the session when a run starts. "
            "Pass its id as resume=; list_sessions() gives the latest."
        )
    if flags := options.extra_args.keys() & {"continue", "resume", "session-id", "settings"}:
        raise ConfigError(
            f"--{min(flags)} in extra_args is hidden from the guards. Set the matching field of "
            "ClaudeAgentOptions instead."
        )
    for where, env in [("The environment", _environment(options)), *_settings(options)]:
        if "bare" in options.extra_args or _is_on(env.get(_NO_HOOKS)):
            raise ConfigError(f"Claude Code calls no hook with --bare or {_NO_HOOKS}. Remove it.")
        routes = [name for name in _OTHER_ROUTES if _is_on(env.get(name))]
        if gateway and routes:
            raise ConfigError(
                f"{where} sets {routes[0]}, with which model calls would miss the gateway. It "
                "serves Anthropic's API only. Remove that variable, or use gateway=False."
            )
    for where, env in _settings(options) if gateway else ():
        if names := [name for name in _OURS if name in env]:
            raise ConfigError(
                f"{where} sets {names[0]}, which would override the gateway's. Move it to "
                "ClaudeAgentOptions(env=...)."
            )
    resumes = options.resume and not options.fork_session
    return replace(
        options,
        session_id=options.session_id or (None if resumes else str(uuid4())),
        verbatim_prompts=True,  # or "@file" sends a file that no hook sees
        wait_for_background_agents=False,
        include_partial_messages=options.include_partial_messages and not gateway,
        env={
            **options.env,
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
            "CLAUDE_CODE_DISABLE_CRON": "1",
        },
    )


def has_outside_tools(options: ClaudeAgentOptions) -> bool:
    servers = options.mcp_servers
    ours = isinstance(servers, dict) and all(map(own_tools, servers.values()))
    return options.tools != [] or not ours


def base_url(options: ClaudeAgentOptions) -> str:
    url = _environment(options).get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    if not url.startswith(("http://", "https://")):
        raise ConfigError("ANTHROPIC_BASE_URL must begin with https:// or http://.")
    return url


def http_client(options: ClaudeAgentOptions) -> httpx2.AsyncClient:
    """The gateway's client. It uses this process's proxy, unless `options.env` sets one."""
    proxy = options.env.get("HTTPS_PROXY") or options.env.get("https_proxy") or None
    direct = {"all://127.0.0.1": None}  # a proxy cannot reach this machine's loopback
    return httpx2.AsyncClient(proxy=proxy, mounts=direct, timeout=httpx2.Timeout(600, connect=30))


def through_gateway(options: ClaudeAgentOptions, url: str, token: str) -> ClaudeAgentOptions:
    env = _environment(options)
    headers = [env.get("ANTHROPIC_CUSTOM_HEADERS"), f"{TOKEN_HEADER}: {token}"]
    exempt = env.get("no_proxy") or env.get("NO_PROXY")
    direct = exempt if exempt == "*" else ",".join(filter(None, [exempt, "127.0.0.1"]))
    changes = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_CUSTOM_HEADERS": "\n".join(filter(None, headers)),
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",  # marks auxiliary calls, such as summaries
        **dict.fromkeys(("NO_PROXY", "no_proxy"), direct),
    }
    return replace(options, env=options.env | changes)


def _environment(options: ClaudeAgentOptions) -> Mapping[str, str]:
    return {**os.environ, **options.env}


def _is_on(value: object) -> bool:
    return str(value or "").lower() not in ("", "0", "false", "no", "off")


def _settings(options: ClaudeAgentOptions) -> Iterator[tuple[str, Mapping[str, str]]]:
    """The variables in each source of settings. They override the environment."""
    env, folder = _environment(options), Path(options.cwd or "")
    home = Path(env.get("HOME") or Path.home())
    files = {
        "user": Path(env.get("CLAUDE_CONFIG_DIR") or home / ".claude") / "settings.json",
        "project": folder / ".claude/settings.json",
        "local": folder / ".claude/settings.local.json",
    }
    chosen = files if options.setting_sources is None else options.setting_sources
    given = str(options.settings or "").strip()
    sources: list[Path | str] = [files[name] for name in chosen]
    sources += [given if given.startswith("{") else folder / given] if given else []
    for source in sources:
        try:
            settings = json.loads(source if isinstance(source, str) else source.read_bytes())
            variables = dict(settings["env"])
        except (OSError, ValueError, LookupError, TypeError):
            continue  # Claude Code finds no variables there either
        yield "settings=" if isinstance(source, str) else str(source), variables
