"""What the rules make of a model's answers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardbus_guards.pii import Names
from guardbus_guards.pii._names.sentences import ends, passages

from .support import marked, unmarked


@pytest.mark.parametrize(
    "text",
    [
        "We met <P Quill Vex>'s son, <P Zoë>, and <P J. R. Vex>.",
        "We met <P Quill van der Vex> and <P Quill A. Vex>.",
        "we met <P quill vex> and <P maria>",
        "WE MET <P QUILL VEX>",
        "Ask Dr. <P Okoro>, or Ms <P Stone>.",
        "<P Quill>\n<P Vex>",
        "**<P Quill>** \x1b[31m<P Vex>\x1b[0m\\n<P Zoë>",
        "Ask <P Zo&euml;>, <P Zo\\u00eb> and <P Qu\u200bill&nbsp;Vex>.",
        "GET https://example.org/Vex?name=<P Quill+Vex>&to=<P Zo%C3%AB%20Vex>&page=2",
        "to=<A 12+Mill+Road>&page=2",
        "Ask Hudson Ltd about Vex's disease.",
        "See https://example.org/Quill, Quill@example.org, Quill_Vex and [PERSON_1].",
        "Send it to <P Quill Vex>, <A 12 Hudson Road, Leeds LS1 4AP>, and ask <P Zoë>.",
        "<P Quill Vex>\n<A Flat 2, 9 Mill Lane\nLeeds\nLS1 4AP>\nPhone: none",
        "It is at <A Kirkegata 5, 0153 Oslo, Norway>. Call first.",
        "It is at <A 8, rue de la Paix, 75002 Paris> now.",
        "It is at <A ul. Lipowa 3/12, 00-950 Warszawa> now.",
        "Write to <A P.O. Box 12, Leeds>.",
        "it is at <A 12 old mill road, leeds>",
        'a = ["<A 12 Mill Road>", "<A Leeds>"]',
        "In 2019, Oslo had 40 shops, and Norway 300.",
        "The road is 12 miles long. Take Route 66.",
    ],
)
def test_spans_cover_whole_names_and_addresses_and_nothing_else(names, text):
    assert marked(names, unmarked(text)) == text


def test_towns_and_countries_are_an_option(folder):
    text = "Quill left Leeds for Kirkegata 5, Oslo"
    every = Names(model=folder, kinds=["PERSON", "ADDRESS", "LOCATION"])
    assert marked(every, text) == "<P Quill> left <L Leeds> for <A Kirkegata 5, Oslo>"
    assert marked(Names(model=folder, kinds=["PERSON"]), text) == f"<P Quill>{text[5:]}"


def test_a_sentence_longer_than_the_model_reads_loses_no_name_at_any_window_s_edge(names):
    for filler in range(130):
        text = "Acme, " * (filler // 2) + "and " * (filler % 2 + 1) + "Quill Vex" + ", Acme" * 40
        assert [text[start:end] for start, end, _ in names(text)] == ["Quill Vex"]


SIGNS = [*" \n.,!?()#-/:'\"*<。\ud83d\u0301İ", ". ", "\n\n", "\n- ", "\n1. ", "\\n"]
SIGNS += ["%20", "=", "+", "&#39;", "\x1b[0m", "\u200b", "\\"]
WORDS = ["Dr", "St", "12", "A", "Quill", " Road", "Leeds", " de ", "Apt", "LS1 4AP", "10115 ", "ul"]
PIECES = st.lists(st.sampled_from(SIGNS + WORDS), max_size=30).map("".join)


@given(PIECES)
def test_any_text_gives_ordered_spans_that_lie_inside_it(names, text):
    edges = [edge for start, end, _ in names(text) for edge in (start, end - 1)]
    assert edges == sorted(edges)
    assert all(0 <= edge < len(text) for edge in edges)


@given(PIECES, st.integers(0, 60))
def test_more_text_never_moves_a_cut_and_cutting_can_resume_at_one(text, length):
    whole, early = list(ends(text)), list(ends(text[:length]))
    assert early == whole[: len(early)]
    start = early[-1] if early else 0
    assert [start + end for end in ends(text[start:])] == whole[len(early) :]


def test_passages_are_sentences_paragraphs_and_items():
    parts = [
        "Ask Dr. J. Vex. ",
        "Why? ",
        "9 Mill St.\nApt. 4\nLeeds\n\n",
        "To do\n",
        "1. Go\n",
        "- a",
    ]
    assert [passage for _, passage in passages("".join(parts))] == parts


def test_only_text_is_read(names):
    assert names("") == []
    with pytest.raises(TypeError, match="str"):
        names(b"Quill")
