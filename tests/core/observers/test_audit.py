import gzip
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

from guardbus import Bus, ConfigError, Hop, Input, ToolCall
from guardbus.observers import AuditFile, read_audit
from guardbus.observers._lock import locked

from .support import HOSTILE, check, record

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


def run_ids(path):
    return [each.run_id for each in read_audit(path)]


def write(path, *ids):
    audit = AuditFile(path)
    for run_id in ids:
        audit(record(run_id=run_id))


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


@posix_only
def test_a_new_file_is_for_its_owner_only_and_an_old_one_keeps_its_mode(path):
    write(path, "a")
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    write(path, "b")
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_line_torn_at_any_byte_loses_nothing_else_even_after_more_is_appended(path):
    write(path, "before")
    AuditFile(path)(record(hops=(Hop("Zoë}", "deny", 1, "no", {"score": -1.5e-9}, True),)))
    whole = path.read_bytes()
    survivor = AuditFile(path)  # it was running when another process died
    for cut in range(whole.index(b"\n") + 2, len(whole) - 1):
        path.write_bytes(whole[:cut])
        assert run_ids(path) == ["before"]
        survivor(record(run_id="after"))
        assert run_ids(path) == ["before", "after"]
        assert json.loads(path.read_bytes().splitlines()[-1])["run_id"] == "after"


@pytest.mark.parametrize("tear", [b"{", b'{"version":1,"hook":"on_in', b"\0" * 300])
def test_a_record_joined_to_a_torn_one_is_recovered(path, tear):
    write(path, "a")
    path.write_bytes(tear + path.read_bytes())
    assert run_ids(path) == ["a"]


WRITER = """
import sys
from guardbus import Hop
from guardbus.observers import AuditFile
from tests.core.observers.support import record

audit = AuditFile(sys.argv[1])
sys.stdin.read()
for number in range(150):
    audit(record(run_id=f"{sys.argv[2]}-{number}", hops=(Hop("x" * 100, "allow", 1),) * number))
"""


def test_processes_that_write_long_lines_at_once_lose_and_mix_nothing(path):
    root = Path(__file__).parents[3]
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, path, name], cwd=root, stdin=subprocess.PIPE
        )
        for name in "abcd"
    ]
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * 4
    ids = [json.loads(line)["run_id"] for line in path.read_text().splitlines() if line]
    assert sorted(ids) == sorted(f"{name}-{number}" for name in "abcd" for number in range(150))


def test_threads_share_one_observer(path):
    audit = AuditFile(path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(audit, (record(run_id=str(number)) for number in range(200))))
    assert sorted(map(int, run_ids(path))) == list(range(200))


def test_a_writer_that_froze_with_the_lock_costs_no_record(path):
    audit = AuditFile(path)
    with path.open("rb+") as frozen, locked(frozen.fileno(), patience=0) as held:
        assert held
        for number in range(3):
            audit(record(run_id=str(number)))
    assert run_ids(path) == ["0", "1", "2"]


def test_after_a_rotation_and_a_change_of_folder_it_writes_where_it_was_told(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    audit = AuditFile(path.name)
    audit(record(run_id="old"))
    rotated = path.rename(path.with_suffix(".1"))
    monkeypatch.chdir(path.parent.parent)
    audit(record(run_id="new"))
    assert (run_ids(rotated), run_ids(path)) == (["old"], ["new"])


@pytest.mark.parametrize("name", ["missing/audit.jsonl", "."])
def test_a_path_that_cannot_be_written_is_refused_at_once(tmp_path, name):
    with pytest.raises(ConfigError, match="Cannot write the audit file"):
        AuditFile(tmp_path / name)


@pytest.mark.anyio
async def test_a_failed_write_is_logged_and_the_run_goes_on(guards, path, caplog):
    bus = Bus(guards, observers=[AuditFile(path)])
    path.unlink()
    path.mkdir()
    async with bus.run() as run:
        assert (await run.check(Input("hello"))).text == "hello"
    assert "AuditFile lost a record" in caplog.text


@pytest.mark.parametrize(
    "resave",
    [
        gzip.compress,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n").rstrip(),
        lambda data: data.decode().encode("utf-8-sig"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.replace(b'"tool"', b'"host":"web-1","tool"'),
    ],
)
def test_a_file_that_another_program_has_saved_again_reads_the_same(path, resave):
    write(path, "a", "b")
    before = list(read_audit(path))
    path.write_bytes(resave(path.read_bytes()))
    assert list(read_audit(path)) == before


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"hello", "not JSON"),
        (b'{"version":1,}', "not JSON"),
        (b'{"version":1},', "not JSON"),
        (b"[1]", "not a JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b"caf\xe9", "not UTF-8"),
        (b'{"version":1}', '"hook" is missing'),
        (b'{"version":2}', "Upgrade guardbus"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_line_is_named_with_its_problem(path, line, problem):
    write(path, "a")
    path.write_bytes(path.read_bytes() + line + b"\n")
    with pytest.raises(ConfigError, match=f"audit.jsonl, line 2: .*{problem}"):
        run_ids(path)


def test_two_whole_records_on_one_line_are_both_read(path):
    write(path, "a", "b")
    path.write_bytes(path.read_bytes().replace(b"\n", b""))
    assert run_ids(path) == ["a", "b"]


@pytest.mark.parametrize(
    "content",
    [b"SQLite format 3\0", gzip.compress(b"{}"), "{}".encode("utf-16")],
    ids=["sqlite", "gzip", "utf-16"],
)
def test_a_file_that_lines_would_damage_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(ConfigError, match="would damage"):
        AuditFile(path)


def test_reading_takes_a_path():
    with pytest.raises(ConfigError, match="path is needed here, not list"):
        list(read_audit(["audit.jsonl"]))
