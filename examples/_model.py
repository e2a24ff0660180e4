"""The examples' model. It is a script, unless OPENAI_API_KEY is in the environment or in `.env`.

OPENAI_CHAT_MODEL or OPENAI_CHAT_MODEL_ID names the model, and OPENAI_BASE_URL another provider.
The protocol is chat completions, unless OPENAI_API is "responses".
"""

import os
from collections.abc import Sequence
from typing import Any

from dotenv import load_dotenv

from guardbus_maf.testing import ScriptedClient

load_dotenv(".env", encoding="utf-8-sig")


def model(script: Sequence[Any]) -> Any:
    if not os.environ.get("OPENAI_API_KEY"):
        return ScriptedClient(script)
    name = os.environ.get("OPENAI_CHAT_MODEL") or os.environ.get("OPENAI_CHAT_MODEL_ID")
    offline = "or unset OPENAI_API_KEY to run offline."
    if not name:
        raise SystemExit(f"OPENAI_API_KEY is set. Name the model in OPENAI_CHAT_MODEL, {offline}")
    try:
        from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
    except ImportError:
        raise SystemExit(f"Run `pip install agent-framework-openai`, {offline}") from None
    clients = {"chat": OpenAIChatCompletionClient, "responses": OpenAIChatClient}
    protocol = os.environ.get("OPENAI_API") or "chat"
    if protocol not in clients:
        raise SystemExit(f'OPENAI_API is "chat" or "responses", not {protocol!r}.')
    return clients[protocol](model=name)
