"""An adapter refuses a framework that is too old to enforce its guards."""

import os
import subprocess
import sys

import pytest

IMPORT = """
import guardbus
try:
    import {adapter}
except guardbus.ConfigError as error:
    print(error)
"""


async def test_the_import_refuses_an_older_framework(adapters_host, tmp_path):
    if not adapters_host.too_old:
        pytest.skip(f"{adapters_host.name} needs no framework.")
    for distribution, version in adapters_host.too_old.items():
        ahead = tmp_path / distribution  # of the real one, on the import path
        info = ahead / f"{distribution.replace('-', '_')}-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")
        result = subprocess.run(
            [sys.executable, "-c", IMPORT.format(adapter=adapters_host.adapter)],
            env={**os.environ, "PYTHONPATH": os.pathsep.join([str(ahead), *sys.path])},
            capture_output=True,
            text=True,
        )
        assert version in result.stdout, f"{distribution} was not refused. {result.stderr}"
