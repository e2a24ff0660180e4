"""Throwaway PostgreSQL and PgBouncer servers on loopback, for the benchmarks and the tests."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path


def why_unavailable() -> str | None:
    if find_spec("psycopg") is None:
        return "psycopg is not installed (the `postgres` extra)"
    if _initdb() is None:
        return "PostgreSQL's initdb is not installed (run .ci/postgres)"
    return None


def pgbouncer_program() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _initdb() -> Path | None:
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(found).resolve() if found else None


def program(name: str) -> Path:
    return _initdb().with_name(name)


class Postgres:
    """A context manager. Without `fsync` it survives its own crash, but not the machine's."""

    def __init__(self, *, fsync: bool = True) -> None:
        self._fsync = fsync

    def __enter__(self) -> "Postgres":
        self._user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        self._folder = Path(tempfile.mkdtemp(prefix="guardbus-postgres-"))
        self._names = itertools.count()
        if self._user:  # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, self._user)
        self.port = _free_port()
        self._run("initdb", "-U", "guardbus", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            settings.write(f"unix_socket_directories = ''\nfsync = {self._fsync}\n")
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if (self._folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self) -> None:
        self._run("pg_ctl", "start", "-w", "-l", "log")

    def crash(self) -> None:
        """Stop with no checkpoint, so that the next start has to recover from the log."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def new_store(self) -> str:
        """The URL of an empty schema."""
        import psycopg

        url = f"postgresql://guardbus@127.0.0.1:{self.port}/postgres"
        schema = f"store_{next(self._names)}"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{url}?options=-csearch_path%3D{schema}"

    @contextmanager
    def behind_pgbouncer(self, sessions: int) -> Iterator[str]:
        """The URL of an empty database, through that many `sessions` in transaction mode."""
        import psycopg

        name, port = f"pooled_{next(self._names)}", _free_port()
        url = f"postgresql://guardbus@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        (self._folder / "users.txt").write_text('"guardbus" ""\n')
        (self._folder / f"{name}.ini").write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users.txt\nserver_login_retry = 1\n"
            f"pool_mode = transaction\ndefault_pool_size = {sessions}\nserver_round_robin = 1\n"
        )
        command = [pgbouncer_program(), "--quiet", f"{name}.ini"]
        with subprocess.Popen(command, cwd=self._folder, user=self._user) as pooler:
            try:
                while pooler.poll() is None:
                    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.01)
                yield f"postgresql://guardbus@127.0.0.1:{port}/{name}"
            finally:
                pooler.kill()

    def _run(self, name: str, *arguments: str) -> None:
        command = [program(name), "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL
        )
