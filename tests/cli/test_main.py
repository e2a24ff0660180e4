from importlib.metadata import version

import pytest

from guardbus.cli import main


def test_without_a_command_it_lists_them(capsys):
    assert main([]) == 2
    assert {"explain", "bench", "report", "aiceberg"} <= set(capsys.readouterr().err.split())


def test_it_tells_its_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"guardbus {version('guardbus')}\n"
