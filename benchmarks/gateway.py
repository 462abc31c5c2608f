"""Many streams through one process, beside pydantic-ai; and a store of many conversations. Linux.

    python3 scripts/bench.py gateway                   # both parts
    python3 scripts/bench.py gateway --stored 0 --streams 200

This process is both the provider and the clients, so one clock times each token from its write to
its read. The server under test has a core to itself. "Streams a core" is how many such streams
would saturate that core: stream-seconds divided by CPU seconds.
"""

import argparse
import asyncio
import contextlib
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import msgspec
from aiohttp import web

from benchmarks.peers.workloads import NO_TELEMETRY_ENVIRONMENT
from benchmarks.support.processes import read_cpu_seconds, read_memory_mb
from benchmarks.support.venvs import PEERS_DIRECTORY, ensure_venv
from viewfinder import Agent

SERVER_SCRIPT = Path(__file__).parent / "support" / "gateway_server.py"
PEER_REQUIREMENTS = [
    "pydantic-ai-slim[openai,ag-ui]==2.85.0",
    "openai[aiohttp]==3.77.0",
    "uvicorn[standard]",
]
CORES = sorted(os.sched_getaffinity(0))
BACKLOG = 4096
WARM_UP_PROMPT = "Warm up."
WARM_UP_STREAM_COUNT = 20
IMPORT_BATCH_SIZE = 500
PAGE_SAMPLE_COUNT = 300
MAX_OPENED_CONVERSATIONS = 10_000
HEAVY_USER = "heavy"


def create_listener():
    """Return a listening socket on a free loopback port, and its URL."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


class MockProvider:
    """Serves OpenAI's chat API. Each token is its index and the time at which it was written."""

    def __init__(self, token_count, tokens_per_second):
        self._token_count = token_count
        self._tokens_per_second = tokens_per_second
        self._open_streams = 0
        self.max_open_streams = 0

    async def stream_completion(self, request):
        is_warm_up = WARM_UP_PROMPT.encode() in await request.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        self._open_streams += 1
        self.max_open_streams = max(self.max_open_streams, self._open_streams)
        start = time.perf_counter()
        for index in range(self._token_count):
            await response.write(encode_chunk({"content": f"{index}:{time.perf_counter():.6f} "}))
            if not is_warm_up:
                next_token_time = start + (index + 1) / self._tokens_per_second
                await asyncio.sleep(next_token_time - time.perf_counter())
        self._open_streams -= 1
        await response.write(encode_chunk({}, finish_reason="stop") + b"data: [DONE]\n\n")
        return response


def encode_chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    body = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "bench"}
    return b"data: %b\n\n" % msgspec.json.encode(body | {"choices": [choice]})


@contextlib.asynccontextmanager
async def serve_provider(provider):
    """Serve `provider` in this process, and yield its URL."""
    listener, url = create_listener()
    app = web.Application()
    app.router.add_post("/chat/completions", provider.stream_completion)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=BACKLOG).start()
    try:
        yield url
    finally:
        await runner.cleanup()


class ServerProcess(contextlib.AbstractContextManager):
    """The server under test, pinned to the last core."""

    def __init__(self, python, framework, provider_url, database):
        listener, self._url = create_listener()
        with listener:
            fd = listener.fileno()
            self._process = subprocess.Popen(
                [python, "-P", SERVER_SCRIPT, framework, str(fd), provider_url, database],
                pass_fds=[fd],
                env=os.environ | NO_TELEMETRY_ENVIRONMENT,
            )
        self.pid = self._process.pid
        os.sched_setaffinity(self.pid, CORES[-1:])

    def create_client(self):
        connector = aiohttp.TCPConnector(limit=0)
        timeout = aiohttp.ClientTimeout(total=600)
        return aiohttp.ClientSession(self._url, connector=connector, timeout=timeout)

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()


async def read_token_indexes(response, latencies):
    """Return the indexes of a stream's tokens, or none if it does not finish.

    Each token's latency, in seconds, is appended to `latencies`.
    """
    indexes = []
    async for line in response.content:
        if not line.startswith(b"data: "):
            continue
        event = msgspec.json.decode(line.removeprefix(b"data: "))
        read_time = time.perf_counter()
        if event["type"] in ("text_delta", "TEXT_MESSAGE_CONTENT"):
            for token in (event.get("text") or event["delta"]).split():
                index, write_time = token.split(":")
                indexes.append(int(index))
                latencies.append(read_time - float(write_time))
        elif event["type"] in ("run_finished", "RUN_FINISHED"):
            return indexes
    return []


async def send_native_message(client, user, text, latencies):
    headers = {"x-user": user}
    async with client.post("/conversations", headers=headers) as response:
        path = f"/conversations/{(await response.json())['id']}"
    async with client.get(f"{path}/events", headers=headers) as stream:
        async with client.post(f"{path}/messages", json={"text": text}, headers=headers) as sent:
            await sent.read()
        return await read_token_indexes(stream, latencies)


async def send_ag_ui_message(client, user, text, latencies):
    body = {
        "threadId": user,
        "runId": "1",
        "tools": [],
        "context": [],
        "state": {},
        "messages": [{"id": "1", "role": "user", "content": text}],
        "forwardedProps": {},
    }
    async with client.post("/agents/bench/ag-ui", json=body, headers={"x-user": user}) as stream:
        return await read_token_indexes(stream, latencies)


async def measure_server(label, server, send_message, provider, options):
    """Print the figures of one server, and return the number of incomplete streams."""
    latencies = []

    async def simulate_user(index):
        await asyncio.sleep(index / options.streams * options.ramp)
        return await send_message(client, f"user{index}", "Tell me a story.", latencies)

    async with server.create_client() as client:
        for index in range(WARM_UP_STREAM_COUNT):
            await send_message(client, f"warm{index}", WARM_UP_PROMPT, [])
        initial_cpu = read_cpu_seconds(server.pid)
        initial_memory = read_memory_mb(server.pid)
        streams = await asyncio.gather(*map(simulate_user, range(options.streams)))
    cpu_seconds = read_cpu_seconds(server.pid) - initial_cpu
    percentiles = statistics.quantiles(latencies, n=100)
    incomplete_count = sum(indexes != list(range(options.tokens)) for indexes in streams)
    stream_seconds = options.streams * options.tokens / options.rate
    print(
        f"{label:20} at once {provider.max_open_streams:5}  incomplete {incomplete_count}  "
        f"added p50 {percentiles[49] * 1e3:7.1f} ms  p99 {percentiles[98] * 1e3:7.1f} ms  "
        f"CPU {cpu_seconds:5.1f} s  streams a core {stream_seconds / cpu_seconds:5.0f}  "
        f"memory {initial_memory:.0f} -> {read_memory_mb(server.pid, peak=True):.0f} MB"
    )
    return incomplete_count


async def measure_streams(options, directory):
    """Measure each server, and return the total number of incomplete streams."""
    peer_python = ensure_venv(options.venv, PEER_REQUIREMENTS)
    print(f"{options.streams} streams of {options.tokens} tokens at {options.rate} a second")
    incomplete_count = 0
    for label, python, framework, send_message in [
        ("viewfinder, native", sys.executable, "viewfinder", send_native_message),
        ("viewfinder, AG-UI", sys.executable, "viewfinder", send_ag_ui_message),
        ("pydantic-ai, AG-UI", peer_python, "pydantic_ai", send_ag_ui_message),
    ]:
        provider = MockProvider(options.tokens, options.rate)
        database = directory / send_message.__name__
        async with serve_provider(provider) as provider_url:
            with ServerProcess(python, framework, provider_url, database) as server:
                incomplete_count += await measure_server(
                    label, server, send_message, provider, options
                )
    return incomplete_count


def get_owner(index):
    """Every second conversation belongs to one user, and the rest to 1,000 others."""
    return HEAVY_USER if index % 2 else f"user{index // 2 % 1000}"


async def create_conversations(database, indexes):
    history = [{"role": "user", "content": "Hello. " * 20}, {"role": "assistant", "content": "Hi."}]
    async with Agent(store=database) as agent:
        for start in range(0, len(indexes), IMPORT_BATCH_SIZE):
            batch = indexes[start : start + IMPORT_BATCH_SIZE]
            chats = [agent.conversation(f"c{index}", owner=get_owner(index)) for index in batch]
            await asyncio.gather(*(chat.import_messages(history) for chat in chats))


async def fetch_json(client, path, user):
    async with client.get(path, headers={"x-user": user}) as response:
        response.raise_for_status()
        return await response.json()


async def measure_page_latency(client):
    """Return the median seconds to list one page of the heavy user's conversations."""
    durations = []
    cursor = ""
    for _ in range(PAGE_SAMPLE_COUNT):
        start = time.perf_counter()
        page = await fetch_json(client, f"/conversations?before={cursor}", HEAVY_USER)
        durations.append(time.perf_counter() - start)
        cursor = page["next"] or ""
    return statistics.median(durations)


async def measure_large_store(options, directory):
    database = directory / "stored"
    stored_count = 0
    for size in (options.stored // 100, options.stored // 10, options.stored):
        await create_conversations(database, range(stored_count, size))
        stored_count = size
        stride = 2 * max(size // (2 * MAX_OPENED_CONVERSATIONS), 1)
        opened_indexes = range(0, size, stride)
        # No model is called, so nothing listens at the provider's URL.
        with ServerProcess(sys.executable, "viewfinder", "http://127.0.0.1:9", database) as server:
            async with server.create_client() as client:
                page_latency = await measure_page_latency(client)
                for index in opened_indexes:  # Each request loads a conversation into the cache.
                    await fetch_json(client, f"/conversations/c{index}/commands", get_owner(index))
            print(
                f"{size:7} stored  a page of 50 in {page_latency * 1e3:.1f} ms  "
                f"memory {read_memory_mb(server.pid):.0f} MB after opening {len(opened_indexes)}"
            )


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--tokens", type=int, default=60, help="in each answer")
    parser.add_argument("--rate", type=float, default=3, help="tokens a second in each stream")
    parser.add_argument("--ramp", type=float, default=10, help="seconds over which streams start")
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--venv", type=Path, default=PEERS_DIRECTORY / "ag_ui")
    options = parser.parse_args()
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    os.sched_setaffinity(0, CORES[:-1] or CORES)
    incomplete_count = 0
    with tempfile.TemporaryDirectory() as directory:
        if options.streams:
            incomplete_count = await measure_streams(options, Path(directory))
        if options.stored:
            await measure_large_store(options, Path(directory))
    return 1 if incomplete_count else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
