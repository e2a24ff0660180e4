import json
import sys
import time
from collections import Counter

import anyio
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from guardbus import Bus, ConfigError, Hop, Input, Output, ToolCall
from guardbus.observers import OpenTelemetry

from .support import check, record

pytestmark = pytest.mark.anyio


class Sdk:
    def __init__(self, **options):
        exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        tracers = TracerProvider(shutdown_on_exit=False)
        tracers.add_span_processor(SimpleSpanProcessor(exporter))
        meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.spans = exporter.get_finished_spans
        self.tracer = tracers.get_tracer("application")
        self.observer = OpenTelemetry(tracer_provider=tracers, meter_provider=meters, **options)

    def points(self, name):
        metrics = self._reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        return next(metric.data.data_points for metric in metrics if metric.name == name)


@pytest.fixture
def sdk():
    return Sdk()


@pytest.fixture
def bus(guards, sdk):
    return Bus(guards, observers=[sdk.observer])


async def test_each_concurrent_run_nests_under_its_own_span(bus, sdk):
    async def serve(session):
        with sdk.tracer.start_as_current_span(session):
            await anyio.lowlevel.checkpoint()
            await check(bus, Input("hello"), session=session)

    async with anyio.create_task_group() as tasks:
        for session in "abc":
            tasks.start_soon(serve, session)

    names = {span.context.span_id: span.name for span in sdk.spans()}
    ours = [span for span in sdk.spans() if span.name == "guardbus on_input"]
    pairs = {(names[s.parent.span_id], s.attributes["gen_ai.conversation.id"]) for s in ours}
    assert pairs == {("a", "a"), ("b", "b"), ("c", "c")}


def test_a_span_covers_its_hops_and_ends_at_the_time_of_the_record(sdk):
    sdk.observer(record(hops=(Hop("a", "allow", 1000), Hop("b", "allow", 4000))))
    [span] = sdk.spans()
    assert span.end_time == pytest.approx(1_800_000_000_250_000_000, abs=1000)
    assert [event.timestamp - span.start_time for event in span.events] == [1000, 5000]
    assert span.end_time - span.start_time == 5000


async def test_a_deny_says_who_and_why_and_is_no_error(bus, sdk):
    await check(bus, Input("deny"), ToolCall("rm_all", id="c1"))
    denied_input, denied_tool = sdk.spans()
    assert denied_input.status.status_code is StatusCode.UNSET
    assert denied_input.attributes["guardbus.guard"] == "Desk"
    assert denied_input.attributes["guardbus.code"] == "forbidden"
    details = denied_input.events[0].attributes["guardbus.details"]
    assert json.loads(details) == {"kinds": {"WORD": 1}}
    assert denied_tool.attributes["gen_ai.tool.name"] == "rm_all"
    assert denied_tool.attributes["gen_ai.tool.call.id"] == "c1"


async def test_broken_and_skipped_and_shadow_guards_can_be_told_apart(bus, sdk):
    await check(bus, Input("crash"), Input("skip"), Input("shadow"))
    crash, skip, shadow = sdk.spans()
    assert crash.status.status_code is StatusCode.ERROR
    assert crash.attributes["error.type"] == "KeyError"
    assert skip.events[1].attributes["guardbus.verdict"] == "skipped"
    assert shadow.attributes["guardbus.verdict"] == "allow"
    assert shadow.events[2].attributes["guardbus.verdict"] == "deny"
    assert shadow.events[2].attributes["guardbus.shadow"] is True


async def test_an_event_with_no_guard_is_counted_but_makes_no_span(bus, sdk):
    await check(bus, Output("Done."))
    assert sdk.spans() == ()
    [point] = sdk.points("guardbus.events")
    assert point.attributes == {"guardbus.hook": "on_output", "guardbus.verdict": "allow"}


async def test_names_that_a_model_makes_up_add_no_time_series(bus, sdk):
    await check(bus, *(ToolCall(f"rm{number}") for number in range(20)))
    assert [point.value for point in sdk.points("guardbus.events")] == [20]
    assert [point.count for point in sdk.points("guardbus.hop.duration")] == [20]


def test_microseconds_and_milliseconds_fall_in_different_buckets(sdk):
    for nanoseconds in (2_000, 40_000, 3_000_000):
        sdk.observer(record(hops=(Hop("a", "allow", nanoseconds),), time=time.time()))
    [point] = sdk.points("guardbus.hop.duration")
    assert point.sum == pytest.approx(0.003042)
    assert max(point.bucket_counts) == 1


async def test_without_sampled_allows_only_objections_and_failures_get_spans(guards):
    sdk = Sdk(sample_allows=0)
    bus = Bus(guards, observers=[sdk.observer])
    texts = ["hello", "deny", "flag", "rewrite", "crash", "skip", "shadow", "hello"]
    for text in texts:
        await check(bus, Input(text), session=text)
    assert [span.attributes["gen_ai.conversation.id"] for span in sdk.spans()] == texts[1:-1]
    assert len(sdk.spans()[-1].events) == 3  # the guards that allowed are in the span too
    assert sum(point.value for point in sdk.points("guardbus.events")) == len(texts)
    timed = sum(point.count for point in sdk.points("guardbus.hop.duration"))
    assert timed == sum(len(span.events) for span in sdk.spans())


def test_a_share_of_runs_is_sampled_whole_and_every_event_is_counted():
    sdk = Sdk(sample_allows=0.25)
    for number in range(400):
        for hook in ("on_input", "on_output"):
            sdk.observer(record(hook=hook, run_id=f"{number:024x}"))
    spans_by_run = Counter(span.attributes["guardbus.run.id"] for span in sdk.spans())
    assert set(spans_by_run.values()) == {2}
    assert 80 <= len(spans_by_run) <= 120
    assert [point.value for point in sdk.points("guardbus.events")] == [400, 400]
    assert {point.count for point in sdk.points("guardbus.hop.duration")} == {len(spans_by_run)}


@pytest.mark.parametrize("share", [-0.1, 10, float("nan"), "0.1", None])
def test_a_share_outside_0_to_1_is_refused(share):
    with pytest.raises(ConfigError, match="sample_allows= takes a number from 0 to 1"):
        OpenTelemetry(sample_allows=share)


def test_without_the_package_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ConfigError, match="`otel` extra"):
        OpenTelemetry()


@pytest.mark.parametrize("option", ["tracer_provider", "meter_provider"])
def test_what_is_not_a_provider_is_refused(option):
    with pytest.raises(ConfigError, match=f"{option}= takes"):
        OpenTelemetry(**{option: "guardbus"})
