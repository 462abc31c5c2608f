import { usePageState } from "@viewfinder/web/react";
import { Link, useSearchParams } from "react-router";
import { formatMoney, type Invoice, STATUSES, useApi } from "./api.js";

export function InvoiceList() {
  const [query, setQuery] = useSearchParams();
  const status = query.get("status") ?? "all";
  const customer = query.get("customer") ?? "";
  const { data, error, request } = useApi<Invoice[]>(`/invoices?${query}`);

  function setFilter(name: string, value: string) {
    const newQuery = new URLSearchParams(query);
    const isDefault = !value || (name === "status" && value === "all");
    if (isDefault) newQuery.delete(name);
    else newQuery.set(name, value);
    setQuery(newQuery, { replace: true });
  }

  // The agent gets the same two controls as the user, and reads the filtered rows.
  usePageState(
    [
      {
        name: "status",
        description: "Which invoices to show.",
        schema: { type: "string", enum: ["all", ...STATUSES] },
        get: () => status,
        set: (value) => setFilter("status", value),
      },
      {
        name: "customer",
        description: "A customer's name.",
        schema: { type: "string" },
        clearable: true,
        get: () => customer,
        set: (value) => setFilter("customer", value),
      },
    ],
    {
      data: { description: "the invoices shown", get: () => request },
    },
  );
  return (
    <>
      <h1>Invoices</h1>
      <div className="filters">
        <label>
          Status
          <select value={status} onChange={(event) => setFilter("status", event.target.value)}>
            {["all", ...STATUSES].map((option) => (
              <option key={option}>{option}</option>
            ))}
          </select>
        </label>
        <label>
          Customer
          <input value={customer} onChange={(event) => setFilter("customer", event.target.value)} />
        </label>
      </div>
      <div className="card">
        <table>
          <thead>
            <tr>
              <th>Number</th>
              <th>Customer</th>
              <th>Due</th>
              <th>Status</th>
              <th className="amount">Amount</th>
            </tr>
          </thead>
          <tbody>
            {data?.map((invoice) => (
              <tr key={invoice.id}>
                <td>
                  <Link to={`/invoices/${invoice.id}`}>{invoice.id}</Link>
                </td>
                <td>{invoice.customer}</td>
                <td>{invoice.due}</td>
                <td>
                  <span className={`badge ${invoice.status}`}>{invoice.status}</span>
                </td>
                <td className="amount">{formatMoney(invoice.amount)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {data?.length === 0 && <p>No invoice matches.</p>}
      {error && <p role="alert">{error}</p>}
    </>
  );
}
