"""Two turns of an agent with every observer on. What they gathered is left in the current folder.

The moderation stand-in comes first in the chain, and echoes what it is sent.
"""

import asyncio
import logging
import sys
from pathlib import Path

import structlog
from agent_framework import Agent
from agent_framework.observability import enable_instrumentation
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from guardbus import Bus, ToolCall
from guardbus.cli import main
from guardbus.observers import AuditFile, OpenTelemetry, Structlog
from guardbus_guards import PII, Aiceberg
from guardbus_guards.aiceberg.standin import StandIn
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient


def get_order(order_id: int) -> str:
    """Look an order up."""
    return "packed"


async def converse(bus, streamed):
    client = ScriptedClient([ToolCall("get_order", {"order_id": 7}), "It is packed."])
    agent = Agent(client=client, tools=[get_order], middleware=[middleware(bus)])
    async with bus:
        for text in ("Where is order 7?", "my card is 5555 5555 5555 4444"):
            with trace.get_tracer("application").start_as_current_span("request"):
                if streamed:
                    async for _ in agent.run(text, stream=True):
                        pass
                else:
                    await agent.run(text)


if __name__ == "__main__":
    observers = [Structlog(), OpenTelemetry(), AuditFile("audit.jsonl")]  # before any set-up

    logging.basicConfig(filename="log.txt", level=logging.DEBUG)
    structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())
    spans, reader, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(tracers)
    metrics.set_meter_provider(MeterProvider([reader]))
    enable_instrumentation()

    with StandIn(echo=True, flag=["5555 5555 5555 4444"]) as service:
        moderation = Aiceberg(url=service.url, api_key=service.api_key, profile_id="p")
        guards = [moderation.using(shadow=True), PII(actions={"CREDIT_CARD": "block"})]
        asyncio.run(converse(Bus(guards, observers=observers), sys.argv[1] == "streamed"))

    listed = ",".join(span.to_json() for span in spans.get_finished_spans())
    Path("spans.json").write_text(f"[{listed}]")
    Path("metrics.json").write_text(reader.get_metrics_data().to_json())
    sys.exit(main(["report", "audit.jsonl", "--html", "page.html"]))
