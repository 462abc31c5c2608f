import { usePageContext } from "@viewfinder/web/react";
import { useParams } from "react-router";
import { formatMoney, type Invoice, useApi } from "./api.js";

export function InvoiceDetail() {
  const { id = "" } = useParams();
  const { data, error } = useApi<Invoice>(`/invoices/${encodeURIComponent(id)}`);
  usePageContext({ name: "invoice", data: data ?? error });
  return (
    <>
      <h1>Invoice {id}</h1>
      {error && <p role="alert">{error}</p>}
      {data && (
        <dl className="card fields">
          {Object.entries({
            Customer: data.customer,
            Amount: formatMoney(data.amount),
            Due: data.due,
            Status: <span className={`badge ${data.status}`}>{data.status}</span>,
          }).map(([name, value]) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ))}
        </dl>
      )}
    </>
  );
}
