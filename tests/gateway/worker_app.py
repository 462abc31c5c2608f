"""A gateway that tests run in subprocesses. The model's final reply is its process id."""

import asyncio
import os
from pathlib import Path

from tests.gateway.fixtures import StallableModel, create_stalled_reply
from tests.gateway.serving import AUTH
from viewfinder import Agent
from viewfinder.gateway import Gateway, serve
from viewfinder.testing import call


def append_note(text: str) -> str:
    """Append a line to a file."""
    with open("notes.txt", "a") as file:
        file.write(text + "\n")
    return "Noted."


class ProcessIdModel(StallableModel):
    """Passes each user message to `append_note`. "stall" stalls unless `./unstall` exists."""

    async def complete(self, request, emit):
        last_message = request.messages[-1]
        if last_message.text == "stall" and not Path("unstall").exists():
            self.add(create_stalled_reply("Half"))
        elif last_message.role == "user" and last_message.text != "stall":
            self.add(call("append_note", text=last_message.text))
        else:
            self.add(str(os.getpid()))
        return await super().complete(request, emit)


agent = Agent(model=ProcessIdModel(), tools=[append_note], store="chats.db")
gateway = Gateway(agent, auth=AUTH)


async def serve_request(scope, receive, send):
    """The ASGI app: `gateway`, with the process id in the response header `x-pid`."""

    async def send_with_pid(message):
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"x-pid", b"%d" % os.getpid())]
        await send(message)

    await gateway(scope, receive, send_with_pid)


if __name__ == "__main__":
    asyncio.run(serve(agent, port=0, on_ready=lambda url: print(url, flush=True)))
