import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from guardbus.adapter import DeclaredArguments
from guardbus_contract.support import crashes

WORDS = ["True", "FALSE", "yes", "No", "on", "off", "t", "N", "1", " 840 ", "1_000", "1e999", "nan"]


@pytest.mark.parametrize("kind", [int, float, bool])
@given(text=st.text("0123456789 \t_.eE+-tTrufalsyYnNoO", max_size=5) | st.sampled_from(WORDS))
def test_whatever_pydantic_reads_as_a_number_or_a_truth_value_is_shown_so(kind, text):
    try:
        parsed = TypeAdapter(kind).validate_python(text)
    except ValueError:
        parsed = None
    arguments = DeclaredArguments({"a": [text]}, lambda _: {"a": [parsed]})
    unread = parsed is None or not math.isfinite(parsed)
    assert arguments.args == {"a": [text if unread else parsed]}
    assert arguments.restore(arguments.args) == {"a": [text]}


def test_ordinary_text_is_not_parsed_twice():
    assert DeclaredArguments({"note": "Order 7", "amount": 5}, crashes).args["amount"] == 5
