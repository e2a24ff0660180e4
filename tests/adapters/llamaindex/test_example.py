import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples/refund_llamaindex.py"


@pytest.mark.filterwarnings("ignore:Skipping serialization of known unserializable key")
def test_the_example_caps_redacts_and_pays_the_edited_amount(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(": ")[1] for line in lines if " ran: " in line] == ["$100 paid", "$250 paid"]
    assert lines[2] == "agent: Sorry, that is over your refund limit."
    assert lines[-1] == "agent: I refunded $250. The receipt went to [EMAIL]."
