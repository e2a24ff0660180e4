import runpy
from pathlib import Path

import pytest

pytest.importorskip("crewai")

EXAMPLE = Path(__file__).parents[3] / "examples/refund_crewai.py"


def test_the_example_caps_and_redacts(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(": ")[1] for line in lines if " ran: " in line] == ["$420 paid"]
    refused, paid = (
        "Sorry, that is over your limit.",
        "I refunded $420. The receipt went to [EMAIL].",
    )
    assert [line[6:] for line in lines if line.startswith("crew: ")] == [refused, paid, refused]
