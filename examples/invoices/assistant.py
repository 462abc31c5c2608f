"""The agent. It has one tool of its own: the rest come from the page that the user has open."""

from examples.invoices.ledger import Ledger
from viewfinder import Agent, LanguageModel, ToolError, tool
from viewfinder.kit import Page
from viewfinder.models import LocalModel
from viewfinder.stores import Store

INSTRUCTIONS = "You operate an invoicing app for the user. Use the tools, then report the result."

# A small local model is unreliable at multi-step tasks, so it gets only the page's one-step
# actions. Any other model also navigates, sets the filters and fills in the form.
ONE_STEP_ACTIONS = ["list_invoices", "invoice_details", "create_invoice"]


def create_agent(model: str | LanguageModel, ledger: Ledger, store: Store) -> Agent:
    """Return an agent that can delete from `ledger`, and logs its conversations in `store`."""

    def format_delete_preview(arguments: dict[str, int]) -> str:
        invoice = ledger.get_invoice(arguments["id"])
        return f"{invoice.customer}, ${invoice.amount:,.2f}" if invoice else "No such invoice"

    @tool(requires_approval=True, preview=format_delete_preview)
    def delete_invoice(id: int) -> str:
        """Delete an invoice."""
        if not ledger.delete_invoice(id):
            raise ToolError(f"There is no invoice {id}.")
        return f"Invoice {id} was deleted."

    is_local_model = model == "local" or isinstance(model, LocalModel)
    tools = [Page(allow=ONE_STEP_ACTIONS if is_local_model else True), delete_invoice]
    return Agent(model=model, instructions=INSTRUCTIONS, tools=tools, store=store, max_ticks=8)
