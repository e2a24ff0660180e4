import subprocess
import sys

SCRIPT = """
import sys
import guardbus.cli
from guardbus.observers import AuditFile
print(sorted({"pydantic", "structlog", "opentelemetry", "sqlite3"} & sys.modules.keys()))
"""


def test_the_audit_file_and_the_command_line_load_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "[]"
