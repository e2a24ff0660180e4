import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from guardbus import ConfigError
from guardbus.stores import open_store


@pytest.mark.parametrize(
    "where",
    [
        "",
        None,
        5,
        "sqlite:///guardbus.db",
        "redis://:hunter2@127.0.0.1",
        "postgresql+psycopg://me:hunter2@127.0.0.1/db",
        Path("postgresql://me:hunter2@127.0.0.1/db"),
        "host=127.0.0.1 user=me password=hunter2",
        "postgresql:db",
        "file:guardbus.db",
        ":memory",
        "memory",
        " :MEMORY:",
        Path(":memory:"),
    ],
)
def test_what_names_no_store_is_refused_with_the_choices(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="a file path, a postgresql:// URL") as caught:
        open_store(where)
    assert "hunter2" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("password", ["hunter2%zz", "a@hunter2", "hunter2/a", "a b hunter2%"])
def test_a_malformed_url_is_refused_without_showing_its_password(password):
    pytest.importorskip("psycopg")
    url = f"postgresql://me:{password}@127.0.0.1/db"
    with pytest.raises(ConfigError, match="percent-encode") as caught:
        open_store(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "guardbus.stores._postgres", raising=False)
    with pytest.raises(ConfigError, match="`postgres` extra"):
        open_store("postgresql://127.0.0.1/db")


def test_importing_the_stores_loads_no_database_driver():
    script = "import sys, guardbus.stores; assert not {'psycopg', 'sqlite3'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
