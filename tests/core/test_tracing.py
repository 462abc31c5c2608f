"""OpenTelemetry spans. A tracer provider can be set only once, so each test has a subprocess."""

import json
import os
import subprocess
import sys

PROGRAM = """
import json, sys
from viewfinder import Agent, ToolContext
from viewfinder.testing import ScriptedModel, call

def find_record(query: str) -> str:
    raise ValueError("secret failure")

async def delegate_task(context: ToolContext) -> str:
    return (await context.spawn(Agent(name="child", tools=[find_record]), "secret task")).text

model = ScriptedModel(
    "Hi.", call("delegate_task"), call("find_record", query="secret"), "Not found.", "Done."
)
agent = Agent(name="parent", model=model, tools=[delegate_task], temperature=0.5)
agent.task_sync("Untraced.")
assert not any(name.startswith("opentelemetry") for name in sys.modules)

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter = InMemorySpanExporter()
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
agent.task_sync("secret prompt")
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""


def collect_spans(**variables):
    """Run `PROGRAM` with additional environment `variables`, and return its finished spans."""
    env = os.environ | {"OTEL_SDK_DISABLED": "false"} | variables
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], env=env))


def test_spans_follow_the_semantic_conventions_and_omit_content():
    spans = collect_spans()
    names_by_id = {span["context"]["span_id"]: span["name"] for span in spans}
    assert {(names_by_id.get(span["parent_id"]), span["name"]) for span in spans} == {
        (None, "invoke_agent parent"),
        ("invoke_agent parent", "chat scripted"),
        ("invoke_agent parent", "execute_tool delegate_task"),
        ("execute_tool delegate_task", "invoke_agent child"),
        ("invoke_agent child", "chat scripted"),
        ("invoke_agent child", "execute_tool find_record"),
    }
    assert spans[0]["attributes"]["gen_ai.request.temperature"] == 0.5
    assert spans[0]["attributes"]["gen_ai.usage.input_tokens"] > 0
    (failed_span,) = (span for span in spans if span["status"]["status_code"] == "ERROR")
    assert failed_span["attributes"]["error.type"] == "ValueError"
    assert "secret" not in json.dumps(spans)


def test_content_is_captured_when_the_environment_enables_it():
    spans = collect_spans(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")
    attributes = spans[0]["attributes"]
    parts = [{"type": "text", "content": "secret prompt"}]
    assert json.loads(attributes["gen_ai.input.messages"]) == [{"role": "user", "parts": parts}]
