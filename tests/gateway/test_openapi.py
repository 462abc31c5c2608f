"""The published schemas describe what the gateway sends and accepts."""

import asyncio
import json
import subprocess
import sys

import jsonschema_rs

from tests.gateway.serving import (
    get_conversation_id,
)
from viewfinder import Agent
from viewfinder.gateway import Limits, Webhook
from viewfinder.gateway.schema import build_json_schema
from viewfinder.kit import Form, Tabs
from viewfinder.testing import Say, call


async def test_responses_and_events_match_the_json_schema(start_gateway, model):
    model.add(
        Say("Hm.", calls=[call("get_weather", city="Oslo"), call("refund_order", order="A1")])
    )
    ana = await start_gateway()
    chat_path = await ana.create_conversation()
    async with ana.open_events(chat_path) as reader:
        view = await ana.send_and_wait(chat_path, "Go")
        events = await reader.read_until("run_paused")
    schema = build_json_schema()
    jsonschema_rs.validate({"$ref": "#/$defs/ConversationView", **schema}, view)
    for event in events:
        jsonschema_rs.validate({"$ref": "#/$defs/ClientEvent", **schema}, event)


async def test_schemathesis_finds_no_server_error(start_gateway, tmp_path, caplog):
    ana = await start_gateway(
        Agent(model=lambda request: "OK.", store=tmp_path / "db"),
        tabs=Tabs(),
        forms=[Form("support", "A form.", {"type": "object", "properties": {}})],
        channels={
            "support": Webhook("a secret of some length", reply_to="http://127.0.0.1/unused")
        },
        limits=Limits(requests_per_minute=10**6, messages_per_minute=10**6),
    )
    chat_path = await ana.create_conversation()
    await ana.send_and_wait(chat_path, "Hi")
    # Random ids would give only 404s, and a stream without `until` would never end.
    parameters = {
        "path.id": get_conversation_id(chat_path),
        "path.name": "support",
        "path.tab": "t",
    }
    settings = ["[parameters]", *(f'"{key}" = "{value}"' for key, value in parameters.items())]
    settings += ['"query.until" = 1']
    (tmp_path / "schemathesis.toml").write_text("\n".join(settings))
    command = [
        sys.executable,
        "-c",
        "from schemathesis.cli import schemathesis as main; main()",
        "run",
    ]
    command += [f"{ana.url}/openapi.json", "--url", ana.url, "-H", "Authorization: Bearer ana"]
    command += ["--checks", "not_a_server_error,response_schema_conformance", "--seed", "1"]
    command += ["--phases", "fuzzing", "--max-examples", "25", "--no-color"]
    command += ["--exclude-operation-id", "tab_events", "--exclude-operation-id", "delete"]
    command += ["--suppress-health-check", "all"]
    command += ["--report", "har", "--report-har-path", "requests.har"]
    process = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout.decode()[-5000:]
    entries = json.loads((tmp_path / "requests.har").read_text())["log"]["entries"]
    assert sum(entry["response"]["status"] == 200 for entry in entries) > 150
    assert [
        record for record in caplog.records if record.name == "viewfinder" and record.exc_info
    ] == []
