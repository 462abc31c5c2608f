"""The FastAPI app, with the gateway mounted at /assistant."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, HTTPException
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from examples.invoices.assistant import create_agent
from examples.invoices.ledger import Invoice, InvoiceDraft, Ledger, Status
from viewfinder import LanguageModel
from viewfinder.gateway import Gateway
from viewfinder.stores import SQLiteStore

STATIC_DIRECTORY = Path(__file__).parent / "static"


def create_app(model: str | LanguageModel, data_directory: Path) -> FastAPI:
    """Return the app for `model`. Its databases are created in the empty `data_directory`."""
    ledger = Ledger(data_directory / "invoices.db")
    agent = create_agent(model, ledger, SQLiteStore(data_directory / "conversations.db"))
    # The demo has one user, on this machine. A real app passes auth= its own session check.
    gateway = Gateway({"invoices": agent}, auth=None, share_tools=True)

    @asynccontextmanager
    async def manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with agent, gateway.lifespan():
            yield

    app = FastAPI(lifespan=manage_lifespan, openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.mount("/assistant", gateway)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))

    @app.get("/api/invoices")
    def search_invoices(status: Status | None = None, customer: str = "") -> list[Invoice]:
        return ledger.search_invoices(status, customer)

    @app.post("/api/invoices")
    def create_invoice(draft: InvoiceDraft) -> Invoice:
        return get_invoice(ledger.add_invoice(draft))

    @app.get("/api/invoices/{id}")
    def get_invoice(id: int) -> Invoice:
        invoice = ledger.get_invoice(id)
        if invoice is None:
            raise HTTPException(404, f"There is no invoice {id}.")
        return invoice

    @app.get("/{route:path}")
    def get_index_page(route: str) -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    return app
