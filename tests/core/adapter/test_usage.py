"""What the kit reads from providers' own replies. `tests/providers` has the real clients."""

import pytest

from guardbus import Usage
from guardbus.adapter import caches_for_an_hour, count_searches, read_usage, service_tier


@pytest.mark.parametrize(
    "replies", [[], [None], ["text", 7], [{"usage": None}], [{"usage": {"credits": 5}}]]
)
def test_a_reply_in_no_known_form_has_no_usage(replies):
    assert read_usage(replies) is None


def test_anthropics_last_event_is_completed_from_its_first():
    first = {"input_tokens": 10, "output_tokens": 1, "cache_read_input_tokens": 5, "speed": "fast"}
    last = {"output_tokens": 7, "server_tool_use": {"web_search_requests": 2}}
    stream = [{"message": {"usage": first}}, None, {"delta": {}}, {"usage": last}, {"type": "stop"}]
    assert read_usage(stream) == Usage(
        15, 7, cache_read_tokens=5, details={"web_searches": 2}, service_tier="fast"
    )


def test_the_searches_in_a_response_are_counted():
    kinds = ["web_search_call", "web_search_call", "file_search_call", "message"]
    output = [{"type": kind} for kind in kinds]
    output.append({"type": "web_search_call", "action": {"type": "open_page"}})
    usage = read_usage([{"output": output, "usage": {"input_tokens": 1, "total_tokens": 1}}])
    assert usage.details == {"web_searches": 2, "storage_searches": 1}


def test_a_hosted_search_is_counted_but_not_a_tool_of_that_name():
    blocks = [{"type": kind, "name": "web_search"} for kind in ("server_tool_use", "tool_use")]
    assert count_searches(["text", *blocks]) == {"web_searches": 1}


@pytest.mark.parametrize(
    ("settings", "tier"),
    [
        ({}, None),
        ({"service_tier": "auto"}, "default"),
        ({"service_tier": "standard", "speed": "fast"}, "fast"),
        ({"traffic_type": "ON_DEMAND_PRIORITY"}, "priority"),
        ({"serviceTier": {"type": "flex"}}, "flex"),
        ({"openai_service_tier": "ultrafast"}, "ultrafast"),
    ],
)
def test_a_tier_is_found_however_it_is_spelt(settings, tier):
    assert service_tier(None, settings) == tier


@pytest.mark.parametrize(("ttl", "found"), [("1h", True), ("5m", False)])
def test_a_mark_for_a_long_cache_is_found_at_any_depth(ttl, found):
    assert caches_for_an_hour([None, "1h", [{"cache_control": {"ttl": ttl}}]]) is found
