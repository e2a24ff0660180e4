import gzip

import pytest

from guardbus import ConfigError
from guardbus.observers import read_audit

from .support import run_ids, write


@pytest.mark.parametrize("tear", [b"{", b'{"version":1,"hook":"on_in', b"\0" * 300])
def test_a_record_joined_to_a_torn_one_is_recovered(path, tear):
    write(path, "a")
    path.write_bytes(tear + path.read_bytes())
    assert run_ids(path) == ["a"]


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


def test_reading_takes_a_path():
    with pytest.raises(ConfigError, match="path is needed here, not list"):
        list(read_audit(["audit.jsonl"]))
