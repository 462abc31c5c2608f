"""An agent inside a FastAPI app.

Run `TOKEN=secret uvicorn examples.fastapi_app:app`, and open http://localhost:8000/agent/?token=secret
"""

import os

from fastapi import FastAPI

from viewfinder import Agent, ToolContext
from viewfinder.gateway import Gateway, StaticTokens

ORDERS = {"ana": ["A1: a kettle, shipped", "A2: two mugs, packing"]}


def list_orders(context: ToolContext) -> list[str]:
    """List the customer's orders."""
    return ORDERS.get(context.conversation.owner or "", [])


agent = Agent(
    model=os.environ.get("MODEL", "local"),
    instructions="You help a shop's customers.",
    tools=[list_orders],
    store="conversations.db",
)

# `auth` can be any function that maps a request to a user id, such as your app's own.
auth = StaticTokens({os.environ["TOKEN"]: "ana"})

gateway = Gateway({"support": agent}, auth=auth, chat_page=True)
app = FastAPI(lifespan=gateway.lifespan)
app.mount("/agent", gateway)
