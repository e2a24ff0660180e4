"""The observers behind a real agent, with the framework's own tracing on."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("agent_framework")


@pytest.fixture(scope="module", params=["whole", "streamed"])
def observed(request, tmp_path_factory):
    # In a process of its own, since OpenTelemetry's global providers can be set only once.
    folder = tmp_path_factory.mktemp(request.param)
    script = Path(__file__).with_name("traced_agent.py")
    subprocess.run([sys.executable, script, request.param], cwd=folder, check=True)
    return {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}


def test_every_span_nests_under_the_frameworks_or_the_applications(observed):
    spans = json.loads(observed["spans.json"])
    names = {span["context"]["span_id"]: span["name"].split()[0] for span in spans}
    parents = {}
    for span in spans:
        if span["name"].startswith("guardbus"):
            parents.setdefault(span["name"], set()).add(names.get(span["parent_id"]))
    # The framework runs an agent's middleware outside the agent's own span.
    assert parents.pop("guardbus on_input") == parents.pop("guardbus on_end") == {"request"}
    assert {"guardbus before_model", "guardbus after_tool", "guardbus on_output"} <= parents.keys()
    assert set().union(*parents.values()) == {"invoke_agent"}


def test_a_blocked_card_is_described_everywhere_and_quoted_nowhere(observed):
    assert observed.keys() == {"spans.json", "metrics.json", "log.txt", "audit.jsonl", "page.html"}
    for name, text in observed.items():
        assert "5555 5555" not in text, name
        assert "5555555555554444" not in text, name
        assert "PII" in text, name
        assert "CREDIT_CARD" in text or name == "metrics.json", name
    [denied] = [
        line
        for line in map(json.loads, observed["audit.jsonl"].splitlines())
        if line["verdict"] == "deny"
    ]
    assert (denied["guard"], denied["hook"]) == ("PII", "on_input")
    assert denied["hops"][-1]["details"] == {"kinds": {"CREDIT_CARD": 1}}
