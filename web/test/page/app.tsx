// The app that tests/page/test_browser.py drives in Chromium. Under /plain, links load whole pages.
// It avoids src/react.js, because the test's esbuild command cannot bundle the widget's CSS.
import { StrictMode, useEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import {
  BrowserRouter,
  Route,
  Routes,
  useNavigate,
  useParams,
  useSearchParams,
} from "react-router";
import { z } from "zod";
import { Client } from "../../src/index.js";
import { highlightElement, submitForm } from "../../src/page/helpers.js";
import {
  ConfirmationDialog,
  useAction,
  useActions,
  useForm,
  useNavigation,
  usePageState,
} from "../../src/react/page.js";
import { ViewfinderProvider } from "../../src/react/provider.js";

/** Makes the rows load asynchronously. No assertion depends on the value. */
const SIMULATED_LATENCY_MS = 200;
const INVOICES = [1, 2, 3, 4].map((id) => ({ id, status: id % 2 ? "paid" : "overdue" }));

const basePath = location.pathname.startsWith("/plain") ? "/plain" : "";
const client = new Client({ url: "/vf", token: "ann-token", dispatch: true });
Object.assign(window, { client });

/** Log to `localStorage`, so that a duplicate call is visible from any tab or page load. */
function recordCall(description: string) {
  localStorage.ran = JSON.stringify([...JSON.parse(localStorage.ran ?? "[]"), description]);
}

function Invoices() {
  const [query, setQuery] = useSearchParams();
  const [rows, setRows] = useState({ query: null, ids: [] });
  useEffect(() => {
    const status = query.get("status");
    const ids = INVOICES.filter((row) => status === null || row.status === status).map(
      (row) => row.id,
    );
    const timer = setTimeout(() => setRows({ query, ids }), SIMULATED_LATENCY_MS);
    return () => clearTimeout(timer);
  }, [query]);
  usePageState(
    ["status", "sort"].map((name) => ({
      name,
      schema: { type: "string" },
      get: () => query.get(name),
      set: (value) => setQuery({ ...Object.fromEntries(query), [name]: value }),
    })),
    { data: { description: "Ids.", get: () => rows.ids, isLoading: () => rows.query !== query } },
  );
  return <p>Rows {rows.ids.join()}</p>;
}

function Invoice() {
  const { id } = useParams();
  useAction({
    name: "delete",
    description: "Delete this invoice.",
    requiresApproval: true,
    handler: () => recordCall(`delete ${id}`),
  });
  return <p>Invoice {id}</p>;
}

function SignupForm() {
  const [note, setNote] = useState("");
  const form = useForm({ name: "signup", submit: (values) => recordCall(`signup ${values.vat}`) });
  useActions([submitForm({ selectors: ["#note"] }), highlightElement()]);
  return (
    <form id="note" action={() => recordCall(`note ${note}`)}>
      <p>{JSON.stringify([form.values, form.submitted])}</p>
      <input name="note" required value={note} onChange={(event) => setNote(event.target.value)} />
      <input name="csrf" type="hidden" />
    </form>
  );
}

function App() {
  const navigate = useNavigate();
  useNavigation(basePath ? (path) => location.assign(path) : navigate, [
    { name: "invoices", path: `${basePath}/invoices` },
    { name: "invoice", path: `${basePath}/invoices/:id` },
  ]);
  useAction({
    name: "pay",
    description: "Pay.",
    parameters: z.object({ hold: z.boolean().default(false) }),
    async handler({ hold }) {
      Object.assign(window, { paidAt: performance.timeOrigin + performance.now() });
      recordCall("pay");
      if (hold) await new Promise((release) => Object.assign(window, { release }));
      return "Paid.";
    },
  });
  return (
    <>
      <Routes>
        <Route path={`${basePath}/`} element={null} />
        <Route path={`${basePath}/invoices`} element={<Invoices />} />
        <Route path={`${basePath}/invoices/:id`} element={<Invoice />} />
        <Route path="/signup" element={<SignupForm />} />
      </Routes>
      <ConfirmationDialog>
        {({ name, approve }) => (
          <button type="button" onClick={approve}>
            Allow {name}
          </button>
        )}
      </ConfirmationDialog>
    </>
  );
}

createRoot(document.querySelector("main")).render(
  <StrictMode>
    <ViewfinderProvider client={client}>
      <BrowserRouter>
        <App />
      </BrowserRouter>
    </ViewfinderProvider>
  </StrictMode>,
);
