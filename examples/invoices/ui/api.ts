import { useClientEvent } from "@viewfinder/web/react";
import { useEffect, useMemo, useState } from "react";

export const STATUSES = ["overdue", "open", "paid"] as const;

export interface Invoice {
  id: number;
  customer: string;
  amount: number;
  due: string;
  status: (typeof STATUSES)[number];
}

export const formatMoney = new Intl.NumberFormat("en-US", {
  style: "currency",
  currency: "USD",
}).format;

/** GET the API's `path`, or POST `body` to it. Throws the server's message on an error status. */
export async function callApi<T>(path: string, body?: unknown): Promise<T> {
  const headers = { "content-type": "application/json" };
  const init = body ? { method: "POST", headers, body: JSON.stringify(body) } : undefined;
  const response = await fetch(`/api${path}`, init);
  if (response.ok) return response.json();
  const { detail } = await response.json();
  throw new Error(typeof detail === "string" ? detail : detail[0].msg);
}

/** Fetch `path`, and again after the agent deletes an invoice. `request` is the latest fetch. */
export function useApi<T>(path: string) {
  const [version, setVersion] = useState(0);
  const [result, setResult] = useState<{ data?: T; error?: string }>({});
  // biome-ignore lint/correctness/useExhaustiveDependencies: `version` triggers a new request.
  const request = useMemo(() => callApi<T>(path), [path, version]);

  useClientEvent("event", (event) => {
    if (event.type === "tool_finished" && event.name === "delete_invoice") setVersion(version + 1);
  });
  useEffect(() => {
    let isLatestRequest = true;
    request.then(
      (data) => isLatestRequest && setResult({ data }),
      (error: Error) => isLatestRequest && setResult({ error: error.message }),
    );
    return () => {
      isLatestRequest = false;
    };
  }, [request]);

  return { ...result, request };
}
