"""OpenTelemetry spans that follow the GenAI semantic conventions."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from viewfinder.records.calls import Reply, Request, Usage
from viewfinder.records.content import Json, Message, Text, ToolCall
from viewfinder.records.result import RunResult
from viewfinder.runtime.middleware import ConversationHandle, Handler, Middleware, ModelCall
from viewfinder.tools.context import ToolContext, Wait
from viewfinder.tools.results import to_parts, to_text

_CAPTURE_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_CONTENT_VALUES = frozenset({"true", "span_only", "span_and_event"})
_TRACED_SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "seed")


def create_tracing_middleware(agent_name: str) -> tuple[Middleware, ...]:
    """Return the tracing middleware if the application has set a tracer provider.

    OpenTelemetry is never imported here: an application that has set a provider has imported it.
    """
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return ()
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return ()
    return (_TracingMiddleware(trace, agent_name),)


class _TracingMiddleware(Middleware):
    def __init__(self, trace: ModuleType, agent_name: str) -> None:
        self._trace = trace
        self._tracer = trace.get_tracer("viewfinder")
        self._agent_name = agent_name
        capture_setting = os.environ.get(_CAPTURE_CONTENT_VARIABLE, "").lower()
        self._captures_content = capture_setting in _CAPTURE_CONTENT_VALUES

    async def run(
        self, chat: ConversationHandle, proceed: Handler[ConversationHandle, RunResult[str]]
    ) -> RunResult[str]:
        attributes = {"gen_ai.agent.name": self._agent_name}
        with self._start_span("invoke_agent", self._agent_name, chat.id, attributes) as span:
            result = await proceed(chat)
            span.set_attribute("viewfinder.run.status", result.status)
            span.set_attributes(_build_usage_attributes(result.usage))
            return result

    async def request(self, call: ModelCall, proceed: Handler[ModelCall, Reply]) -> Reply:
        attributes = {
            f"gen_ai.request.{name}": value
            for name, value in call.request.settings.items()
            if name in _TRACED_SETTINGS
        }
        attributes["gen_ai.request.model"] = call.model.name
        attributes["gen_ai.provider.name"] = getattr(call.model, "provider", "custom")
        attributes["viewfinder.request.purpose"] = call.purpose
        with self._start_span("chat", call.model.name, call.conversation.id, attributes) as span:
            reply = await proceed(call)
            span.set_attributes(_build_usage_attributes(reply.usage))
            span.set_attribute("gen_ai.response.model", reply.model or call.model.name)
            span.set_attribute("gen_ai.response.finish_reasons", [reply.stop])
            if self._captures_content:
                span.set_attributes(_build_content_attributes(call.request, reply))
            return reply

    async def tool(self, call: ToolContext, proceed: Handler[ToolContext, Any]) -> Any:
        attributes = {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.call_id}
        with self._start_span("execute_tool", call.name, call.conversation.id, attributes) as span:
            value = await proceed(call)
            if self._captures_content and not isinstance(value, Wait):
                span.set_attribute("gen_ai.tool.call.arguments", to_text(call.arguments))
                span.set_attribute("gen_ai.tool.call.result", Message("tool", to_parts(value)).text)
            return value

    @contextmanager
    def _start_span(
        self, operation: str, subject: str, conversation_id: str, attributes: Json
    ) -> Iterator[Any]:
        span_kind = self._trace.SpanKind
        with self._tracer.start_as_current_span(
            f"{operation} {subject}",
            kind=span_kind.CLIENT if operation == "chat" else span_kind.INTERNAL,
            attributes={
                "gen_ai.operation.name": operation,
                "gen_ai.conversation.id": conversation_id,
                **attributes,
            },
            record_exception=self._captures_content,  # An exception's text is content too.
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(self._trace.StatusCode.ERROR)
                raise


def _build_usage_attributes(usage: Usage) -> Json:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }


def _build_content_attributes(request: Request, reply: Reply) -> Json:
    input_messages = [_encode_message(message) for message in request.messages]
    output_message = _encode_message(reply.message) | {"finish_reason": reply.stop}
    return {
        "gen_ai.system_instructions": to_text([{"type": "text", "content": request.system}]),
        "gen_ai.input.messages": to_text(input_messages),
        "gen_ai.output.messages": to_text([output_message]),
    }


def _encode_message(message: Message) -> Json:
    if message.role == "tool":
        response = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [response]}
    parts: list[Json] = []
    for part in message.parts:
        if type(part) is Text:
            parts.append({"type": "text", "content": part.text})
        elif type(part) is ToolCall:
            parts.append(
                {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
            )
    return {"role": "assistant" if message.role == "assistant" else "user", "parts": parts}
