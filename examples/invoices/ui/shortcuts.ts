import { useAction } from "@viewfinder/web/react";
import { useNavigate } from "react-router";
import { callApi, type Invoice, STATUSES } from "./api.js";

/** Register actions that work from any page. Each shows its result, and returns it to the agent. */
export function useShortcuts(): void {
  const navigate = useNavigate();

  async function showInvoice(request: Promise<Invoice>) {
    const invoice = await request;
    navigate(`/invoices/${invoice.id}`);
    return invoice;
  }

  useAction<{ status?: string; customer?: string }>({
    name: "list_invoices",
    description: "Show the invoices, filtered by status or customer.",
    parameters: {
      type: "object",
      properties: {
        status: { type: "string", enum: ["all", ...STATUSES] },
        customer: { type: "string" },
      },
    },
    handler({ status = "all", customer }) {
      const query = new URLSearchParams({
        ...(status !== "all" && { status }),
        ...(customer && { customer }),
      });
      navigate(`/invoices?${query}`);
      return callApi(`/invoices?${query}`);
    },
  });

  useAction<{ number: number }>({
    name: "invoice_details",
    description: "Get the details of one invoice by its number.",
    parameters: {
      type: "object",
      properties: { number: { type: "integer" } },
      required: ["number"],
    },
    handler: ({ number }) => showInvoice(callApi(`/invoices/${number}`)),
  });

  useAction({
    name: "create_invoice",
    description: "Create a new invoice.",
    parameters: {
      type: "object",
      properties: { customer: { type: "string" }, amount: { type: "number" } },
      required: ["customer", "amount"],
    },
    handler: (draft) => showInvoice(callApi("/invoices", draft)),
  });
}
