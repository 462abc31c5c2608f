"""The servers that benchmarks/gateway.py measures. Each runs in its own process and environment.

python gateway_server.py viewfinder|pydantic_ai FD PROVIDER_URL DATABASE
"""

import socket
import sys

import uvicorn

# Each environment has only one of the frameworks.
lazy import openai
lazy import pydantic_ai
lazy from pydantic_ai.models.openai import OpenAIChatModel
lazy from pydantic_ai.providers.openai import OpenAIProvider
lazy from pydantic_ai.ui.ag_ui import AGUIAdapter
lazy from starlette.applications import Starlette
lazy from starlette.routing import Route

lazy from viewfinder import Agent
lazy from viewfinder.gateway import Gateway
lazy from viewfinder.models import OpenAIChat

INSTRUCTIONS = "You are a helpful assistant."


def create_viewfinder_app(provider_url, database):
    async def identify_user(request):
        return request.headers.get("x-user")

    model = OpenAIChat("bench", base_url=provider_url, api_key="unused")
    agent = Agent(model=model, instructions=INSTRUCTIONS, store=database)
    return Gateway({"bench": agent}, auth=identify_user)


def create_pydantic_ai_app(provider_url, database):
    """Follows its documentation. It ignores `database`, since the client holds the history."""
    http_client = openai.DefaultAioHttpClient()  # Its fastest transport.
    client = openai.AsyncOpenAI(base_url=provider_url, api_key="unused", http_client=http_client)
    model = OpenAIChatModel("bench", provider=OpenAIProvider(openai_client=client))
    agent = pydantic_ai.Agent(model, instructions=INSTRUCTIONS)

    async def handle_run(request):
        return await AGUIAdapter.dispatch_request(request, agent=agent)

    return Starlette(routes=[Route("/agents/bench/ag-ui", handle_run, methods=["POST"])])


def main(framework, listener_fd, provider_url, database):
    app_factories = {"viewfinder": create_viewfinder_app, "pydantic_ai": create_pydantic_ai_app}
    app = app_factories[framework](provider_url, database)
    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=120)
    uvicorn.Server(config).run([socket.socket(fileno=int(listener_fd))])


if __name__ == "__main__":
    main(*sys.argv[1:])
