import gzip
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from guardbus import ConfigError, Hop
from guardbus.observers import AuditFile
from guardbus.observers._lock import lock

from .support import record, run_ids, write

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def test_each_record_is_in_the_file_when_the_process_is_killed(path):
    script = (
        "import os, sys; from guardbus.observers import AuditFile; "
        "from tests.core.observers.support import record; audit = AuditFile(sys.argv[1]); "
        "audit(record(run_id='a')); audit(record(run_id='b')); os._exit(9)"
    )
    died = subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parents[3])
    assert (died.returncode, run_ids(path)) == (9, ["a", "b"])


def test_a_write_that_fails_halfway_does_not_damage_the_next_record(path, monkeypatch):
    audit, write_all = AuditFile(path), os.write
    audit(record(run_id="a"))

    def fill_the_disk(descriptor, data):
        write_all(descriptor, data[:30])
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            audit(record(run_id="b"))
    audit(record(run_id="c"))
    assert run_ids(path) == ["a", "c"]
    assert json.loads(path.read_bytes().splitlines()[-1])["run_id"] == "c"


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
    with path.open("rb+") as frozen:
        assert lock(frozen.fileno(), patience=0)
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


@pytest.mark.parametrize(
    "content",
    [b"SQLite format 3\0", gzip.compress(b"{}"), "{}".encode("utf-16")],
    ids=["sqlite", "gzip", "utf-16"],
)
def test_a_file_that_lines_would_damage_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(ConfigError, match="would damage"):
        AuditFile(path)
