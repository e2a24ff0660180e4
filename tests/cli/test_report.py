import os
import subprocess
import sys
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path

import anyio
import pytest

from guardbus import Ask, Bus, Denied, Deny, Hop, Input, ToolCall, guard
from guardbus.observers import AuditFile
from tests.core.observers.support import record

from . import application

command = application.command

HOSTILE = '"><script>alert(1)</script>\x1b[2J\n\u202e\ud800'


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + " "

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]


def write(*records, path="audit.jsonl"):
    audit = AuditFile(path)
    for each in records:
        audit(each)


def section(out, title):
    [found] = [part for part in out.split("\n\n") if part.startswith(title)]
    return [line.split() for line in found.splitlines()[2:]]


def test_a_failure_of_the_run_or_the_approver_is_not_listed_as_a_guard_s(command):
    @guard
    def checks(call: ToolCall, run):
        return {"refund": Ask("large"), "read": None}[call.name]

    def approver(request):
        raise OSError

    async def serve():
        bus = Bus([checks], observers=[AuditFile("audit.jsonl")], approver=approver)
        for tool in ("read", "refund", "unknown"):
            with suppress(Exception):
                async with bus.run() as run:
                    await run.check(ToolCall(tool))
                    raise LookupError

    anyio.run(serve)
    _, out, _ = command("report", "audit.jsonl", "--html", "report.html")
    assert [row[0] for row in section(out, "Guards that failed: 1")] == ["checks"]
    errors = section(out, "Errors outside the guards")
    assert [row[:2] for row in errors] == [["bus", "on_end"], ["approver", "approval"]]
    assert "2 failed outside guards" in " ".join(Page().text.split())


def test_it_tells_denied_from_shadow_from_skipped(command):
    @guard
    def no_deletes(call: ToolCall, run):
        return {"delete": Deny("forbidden"), "refund": Ask("large")}.get(call.name)

    @guard
    def trial(event: Input, run):
        return Deny("rude")

    @guard
    def flaky(event: Input, run):
        raise TimeoutError

    async def serve():
        guards = [no_deletes, trial.using(shadow=True), flaky.using(fail_open=True)]
        bus = Bus(guards, observers=[AuditFile("audit.jsonl")])
        for tool in ("delete", "delete", "read", "refund"):
            with suppress(Denied):
                async with bus.run() as run:
                    await run.check(Input("Hi"))
                    await run.check(ToolCall(tool))

    anyio.run(serve)
    status, out, err = command("report", "audit.jsonl")
    assert (status, err) == (0, "")
    assert "of 4 runs" in out
    assert section(out, "Denied: 3") == [
        ["no_deletes", "before_tool", "deny", "forbidden", "delete", "2"],
        ["approver", "approval", "deny", "large", "refund", "1"],
    ]
    assert section(out, "What shadow") == [["trial", "on_input", "deny", "rude", "4"]]
    assert section(out, "Checks skipped") == [["flaky", "on_input", "skipped", "TimeoutError", "4"]]


def test_the_time_is_by_guard_and_hook_and_leaves_out_the_wait_for_a_person(command):
    write(*(record(hops=(Hop("PII", "allow", n * 1000),)) for n in range(1, 101)))
    write(record(hook="approval", hops=(Hop("approver", "allow", 60 * 10**9),)))
    [row] = section(command("report", "audit.jsonl").out, "Where the time went: 5.05 ms")
    assert " ".join(row) == "PII on_input 100 50.0 us 95.0 us 99.0 us 5.05 ms 100%"


def test_several_files_make_one_report_and_none_counts_twice(command):
    write(record(run_id="a"), path="one")
    write(record(run_id="a"), record(run_id="b"), path="two")
    assert command("report", "one", "two", "./one").out.startswith("3 records of 2 runs")


def test_an_empty_file_is_an_empty_report(command):
    write()
    assert command("report", "audit.jsonl", "--html=report.html").status == 0
    assert "No records yet." in Page().text


@pytest.mark.parametrize(
    ("line", "status", "message", "count"),
    [
        ('{"version":1,"hook":"on_', 0, "skipped a record that was cut short", "1 torn line"),
        ("hello\n", 1, "it is not JSON", "1 malformed line"),
        ('{"version":1,"hook":7}\n', 1, '"hook" should be a valid string', "1 malformed line"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_is_reported(command, line, status, message, count):
    write(record())
    with Path("audit.jsonl").open("a") as file:
        file.write(line)
    write(record())
    done = command("report", "audit.jsonl", "--html=report.html")
    assert done.status == status
    assert done.err.count(f"audit.jsonl, line 2: {message}") == 1
    assert done.out.startswith("2 records")
    assert count in done.out
    assert count in Page().text


def test_a_file_of_another_kind_is_refused_in_one_line(command):
    done = command("report", "base.json", files={"base.json": '{\n  "rounds": 1\n}\n' * 100})
    assert (done.status, done.out) == (2, "")
    [message] = done.err.splitlines()
    assert "No line is a record" in message
    assert "base.json, line 2: it is not JSON" in message


def test_only_the_first_few_bad_lines_are_named(command):
    write(record())
    done = command("report", "audit.jsonl", "notes.txt", files={"notes.txt": "hello\n" * 1000})
    assert done.status == 1
    assert "995 more" in done.err


def test_a_missing_file_is_named(command):
    assert "Cannot read absent.jsonl" in command("report", "absent.jsonl").err


@pytest.mark.parametrize("page", ["./audit.log", "other.jsonl"])
def test_the_page_never_overwrites_an_audit_file(command, page):
    write(record(), path="audit.log")
    write(record(), path="other.jsonl")
    before = Path(page).read_bytes()
    assert command("report", "audit.log", "--html", page).status == 2
    assert Path(page).read_bytes() == before


def test_names_and_codes_stay_text_on_the_page_and_in_the_terminal(command):
    hop = Hop(HOSTILE, "failed", 1000, HOSTILE, {HOSTILE: HOSTILE, "reason": HOSTILE})
    fields = ("hook", "code", "guard", "tool", "call_id", "run_id", "parent_id", "session_id")
    write(record(verdict="deny", hops=(hop,), **dict.fromkeys(fields, HOSTILE)))
    done = command("report", "audit.jsonl", "--html=report.html")
    assert done.status == 0
    assert all(line.isprintable() for line in done.out.split("\n"))
    page = Page()
    assert page.all("script") == []
    assert '"><script>alert(1)</script>\\x1b[2J\\n\\u202e' in page.text


def test_the_page_fetches_nothing_and_is_as_private_as_the_audit_file(command):
    write(record(run_id="parent"), record(run_id="child", parent_id="parent"))
    command("report", "audit.jsonl", "--html=report.html")
    page = Page()
    assert not any("src" in attributes for _, attributes in page.elements)
    [link] = [attributes["href"] for _, attributes in page.elements if "href" in attributes]
    assert link in {f"#{run['id']}" for run in page.all("details")}
    assert "url(" not in page.text
    assert os.name != "posix" or Path("report.html").stat().st_mode & 0o777 == 0o600


def test_the_waterfall_lays_hops_end_to_end_and_names_a_long_wait(command):
    write(
        record(time=100, hops=(Hop("a", "allow", 1000), Hop("b", "allow", 3000))),
        record(time=102, hook="on_output", hops=(Hop("a", "allow", 6000),)),
    )
    command("report", "audit.jsonl", "--html=report.html")
    assert [bar["style"] for bar in Page().all("i") if "left" in bar["style"]] == [
        "left:0.00%;width:10.00%",
        "left:10.00%;width:30.00%",
        "left:40.00%;width:60.00%",
    ]
    assert "2.00 s outside the guards" in Page().text


def test_a_page_with_too_many_runs_keeps_the_gravest_and_the_latest(command):
    write(record(run_id="denied", time=1, hops=(Hop("a", "deny", 1, "no"),)))
    write(*(record(run_id=f"quiet-{time}", time=time) for time in range(2, 9)))
    assert "2 of 8 runs" in command("report", "audit.jsonl", "--html=report.html", "--runs=2").out
    assert [code["title"] for code in Page().all("code") if "title" in code] == [
        "quiet-8",
        "denied",
    ]


def test_a_terminal_with_a_narrow_code_page_gets_escapes(tmp_path):
    write(record(hops=(Hop("検査", "deny", 1, "no"),)), path=tmp_path / "audit.jsonl")
    done = subprocess.run(
        [sys.executable, "-m", "guardbus", "report", tmp_path / "audit.jsonl"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert b"\\u691c\\u67fb" in done.stdout


def test_the_page_replaces_an_earlier_page_and_no_other_file(command):
    write(record())
    done = command("report", "audit.jsonl", "--html=app.py", files={"app.py": "bus = 1"})
    assert (done.status, Path("app.py").read_text()) == (2, "bus = 1")
    for _ in range(2):
        assert command("report", "audit.jsonl", "--html=page").status == 0


def test_a_number_of_runs_without_a_page_is_refused(command):
    write(record())
    done = command("report", "audit.jsonl", "--runs=5")
    assert done.status == 2
    assert "Add --html" in done.err


def test_a_name_that_starts_with_a_tilde_is_only_a_name(command):
    write(record(), path="~copy.jsonl")
    assert command("report", "~copy.jsonl", "--html=~page.html").status == 0
    assert Path("~page.html").exists()


def test_a_pattern_that_the_shell_left_is_expanded_unless_it_is_a_files_name(command):
    for name in ("audit.1", "audit.2", "audit.[12]"):
        write(record(run_id=name), path=name)
    assert command("report", "audit.?", "audit.1").out.startswith("2 records")
    assert command("report", "audit.[12]").out.startswith("1 record ")
    assert "Cannot read other*" in command("report", "other*").err


def test_it_says_why_guards_failed(command):
    def failure(verdict, reason):
        return record(hops=(Hop("Desk", verdict, 1, "Down", {"reason": reason}),))

    write(failure("failed", "HTTP 401"), *[failure("skipped", "HTTP 503")] * 2)
    write(failure("deny", "a guard's own detail"))
    out = command("report", "audit.jsonl", "--html=report.html").out
    assert "Why guards failed:\n  Desk, 2 times: HTTP 503\n  Desk, 1 time: HTTP 401\n\n" in out
    assert "Desk, 2 times: HTTP 503" in Page().text


def test_a_name_that_the_page_may_clip_is_whole_under_the_pointer(command):
    write(record(tool="t" * 200, hops=(Hop("Desk", "deny", 1, "no"),)))
    command("report", "audit.jsonl", "--html=report.html")
    assert Page().all("code").count({"class": "name", "title": "t" * 200}) == 2
