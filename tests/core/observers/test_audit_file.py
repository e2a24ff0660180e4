import json
import re
from decimal import Decimal

import pytest

from guardbus import Bus, Hop, Input, ToolCall
from guardbus.observers import AuditFile, read_audit
from guardbus.observers._fields import hop_fields

from .support import HOSTILE, check, record


@pytest.mark.anyio
async def test_records_come_back_as_they_were_observed(guards, path):
    seen = []
    bus = Bus(guards, observers=[AuditFile(path), seen.append])
    texts = ["hello", "deny", "flag", "rewrite", "crash", "skip", "shadow"]
    await check(bus, *map(Input, texts), ToolCall(HOSTILE + "\ud800", id="c1"), session="Zoë")
    assert len(seen) == 8
    assert list(read_audit(path)) == seen
    assert all(line.isprintable() for line in path.read_text("ascii").splitlines())


def test_the_format_of_version_1(path):
    hops = (Hop("PII", "allow", 900), Hop("Trial", "deny", 70, "no", {"count": 2}, True))
    AuditFile(path)(record(hops=hops))
    assert path.read_bytes() == (
        b'{"version":1,"hook":"on_input","verdict":"allow","code":null,"guard":null,"hops":['
        b'{"name":"PII","verdict":"allow","nanoseconds":900},{"name":"Trial","verdict":"deny",'
        b'"nanoseconds":70,"code":"no","details":{"count":2},"shadow":true}],"tool":null,'
        b'"call_id":null,"run_id":"r1","parent_id":null,"session_id":null,"time":1800000000.25}\n'
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"hops": ()},
        {"hops": (Hop(HOSTILE + '"\\', "allow", 0), Hop("b", "flag", 2**62, ""))},
        {"hops": (Hop("a", "allow", 1, None, {}), Hop("b", "allow", 1, None, None, True))},
        dict.fromkeys(("code", "guard", "tool", "call_id", "session_id"), 'Zoë "\\\n\ud800'),
        {"call_id": 7, "parent_id": "p", "tool": ""},
        {"time": 1_800_000_000},
        {"time": 1e-7},
        {"time": Decimal("1.5")},
        {"tags": {"tenant": 'a"b', "é": "x", "email": "left out"}, "namespace": "shop"},
        {"tags": {"email": "left out"}, "namespace": ""},
    ],
)
def test_each_line_is_what_the_json_module_would_write(path, changes):
    written = record(**changes)
    AuditFile(path, tags=["tenant", "é", "tenant", "absent"])(written)
    fields = {"version": 1, **written._asdict(), "hops": list(map(hop_fields, written.hops))}
    fields["tags"] = {name: value for name, value in written.tags.items() if name != "email"}
    fields = {k: v for k, v in fields.items() if v or k not in ("tags", "namespace")}
    assert path.read_text() == json.dumps(fields, separators=(",", ":"), default=str) + "\n"


def test_odd_details_become_strict_json_and_an_unknown_object_is_not_quoted(path):
    loop = []
    loop.append(loop)
    details = {
        "left": Decimal("1.50"),
        "score": float("nan"),
        "kinds": {"b", "a"},
        "match": re.match("secret", "secret"),
        ("secret",): loop,
    }
    AuditFile(path)(record(hops=(Hop("a", "flag", 1, "odd", details),)))
    [hop] = json.loads(path.read_text(), parse_constant=pytest.fail)["hops"]
    assert list(hop["details"].values())[:4] == ["1.50", "nan", ["a", "b"], "<Match>"]
    assert "secret" not in path.read_text()


@pytest.mark.anyio
async def test_a_failed_write_is_logged_and_the_run_goes_on(guards, path, caplog):
    bus = Bus(guards, observers=[AuditFile(path)])
    path.unlink()
    path.mkdir()
    async with bus.run() as run:
        assert (await run.check(Input("hello"))).text == "hello"
    assert "AuditFile lost a record" in caplog.text
