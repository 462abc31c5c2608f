import { Link } from "react-router";
import { formatMoney, type Invoice, STATUSES, useApi } from "./api.js";

export function Overview() {
  const { data = [], error } = useApi<Invoice[]>("/invoices");
  return (
    <>
      <h1>Overview</h1>
      {error && <p role="alert">{error}</p>}
      <div className="totals">
        {STATUSES.map((status) => {
          const invoices = data.filter((invoice) => invoice.status === status);
          return (
            <Link key={status} className="card" to={`/invoices?status=${status}`}>
              <span className={`badge ${status}`}>{status}</span>
              <strong>{formatMoney(invoices.reduce((sum, { amount }) => sum + amount, 0))}</strong>
              {invoices.length} of {data.length} invoices
            </Link>
          );
        })}
      </div>
    </>
  );
}
