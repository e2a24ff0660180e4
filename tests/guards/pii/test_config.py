import re

import pytest

from guardbus import Bus, ConfigError
from guardbus_guards import PII

from .support import found


async def check(value):
    return False


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"action": "hide"}, "redact"),
        ({"action": "hash"}, "key="),
        ({"action": "hash", "key": "short"}, "16 bytes"),
        ({"actions": {"CARD": "block"}}, "CREDIT_CARD"),
        ({"actions": {"CARD": "block"}, "kinds": ["EMAIL"]}, "EMAIL"),
        ({"actions": ["block"]}, "dict"),
        ({"kinds": "EMAIL"}, "list"),
        ({"kinds": ["NAME"]}, "'NAME'"),
        ({"kinds": []}, "empty"),
        ({"scan": ["output"]}, "replies"),
        ({"scan": []}, "empty"),
        ({"allow": "a@example.org"}, "list"),
        ({"allow": [7]}, "strings"),
        ({"validators": {"EMAIL": check}}, "synchronous function"),
        ({"detectors": ["names"]}, "functions"),
        ({"detectors": [lambda text, language: []]}, "one argument"),
        ({"validators": {"EMAIL": lambda kind, value: True}}, "function of the value"),
        ({"actions": {"CreditCard": "block"}, "detectors": [check]}, "Write 'CREDIT_CARD'"),
        ({"actions": {"PHONE": "block"}, "kinds": ["EMAIL"]}, "kinds= leaves out"),
        ({"ttl": 0}, "above 0"),
        ({"ttl": "30d"}, "seconds"),
        ({"max_size": "1MB"}, "above 0"),
        ({"patterns": {"A B": "x"}}, "underscores"),
        ({"patterns": {"X": "("}}, "not a valid"),
        ({"patterns": {"X": re.compile(b"x")}}, "string"),
        ({"patterns": {"X": r"\d*"}}, "empty"),
        ({"patterns": {"X": r"(?=a)"}}, "empty"),
    ],
)
def test_a_bad_option_fails_at_construction_and_says_what_to_do(options, says):
    with pytest.raises(ConfigError, match=says):
        PII(**options)


@pytest.mark.parametrize(
    "pattern",
    [r"(a+)+b", r"(\w+\s?)+$", r"(a|aa)+b", r"(a|a)*b", r"(.*a){20}", r"a.*.*b", r"(\d{1,3})+x",
     r"(x+x+)+y", r"(?:\d\d|\w\w)+x", r"(?i)(A+a)+b"],
)  # fmt: skip
def test_a_pattern_that_can_stall_is_refused(pattern):
    with pytest.raises(ConfigError, match="many ways"):
        PII(patterns={"X": pattern})


@pytest.mark.parametrize(
    ("pattern", "value"),
    [
        (r"(?:\d[ -]?){9}\d", "12-34 567890"),
        (r"(\d+-)+\d+", "1-22-333"),
        (r"(?i)acc\s*#?\s*\d+", "ACC # 12"),
        (r"[A-Z][a-z]+(?: [A-Z][a-z]+)+", "Ann Marie Lee"),
        (r"(?:cat|car|dog)+", "carcat"),
        (r"(a++)+b", "aab"),
        (r"[\w.]+@corp", "a.b@corp"),
        (r"EMP-\w+\d+", "EMP-a12"),
        (r"(\w)\1{3}", "zzzz"),
    ],
)
def test_an_everyday_pattern_is_accepted(pattern, value):
    assert found(PII(kinds=[], patterns={"X": pattern}), f"<{value}>") == [("X", value)]


def test_reveal_refuses_a_set_up_in_which_it_could_not_work():
    pii = PII(action="pseudonymize")
    reveal = pii.reveal(tools=["send"])
    for build, says in [
        (lambda: Bus([pii]), "store"),
        (lambda: Bus([reveal, pii], store=":memory:"), "after"),
        (lambda: Bus([PII(action="pseudonymize"), reveal], store=":memory:"), "that made it"),
        (lambda: PII().reveal(tools=["send"]), "pseudonymize"),
        (pii.reveal, "tools="),
        (lambda: pii.reveal(tools="send"), "list"),
        (lambda: PII(action="pseudonymize", scan=["input"]).reveal(caller=True), "history"),
    ]:
        with pytest.raises(ConfigError, match=says):
            build()


def test_its_settings_give_the_kinds_and_actions_but_no_key_and_no_value():
    guard = PII(
        action="hash",
        actions={"SECRET": "block"},
        kinds=["SECRET", "EMAIL"],
        patterns={"ACCOUNT": r"ACC-\d{6}"},
        allow=["ann@example.org"],
        scan=["replies", "input"],
        key="k" * 16,
    )
    assert guard.describe_settings() == {
        "kinds": ["ACCOUNT", "EMAIL", "SECRET"],
        "action": "hash",
        "actions": {"SECRET": "block"},
        "scan": ["input", "replies"],
    }
