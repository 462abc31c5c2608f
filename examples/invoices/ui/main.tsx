import { ChatWidget, useNavigation, ViewfinderProvider } from "@viewfinder/web/react";
import { createRoot } from "react-dom/client";
import { BrowserRouter, NavLink, Route, Routes, useNavigate } from "react-router";
import { InvoiceDetail } from "./detail.js";
import { InvoiceList } from "./list.js";
import { NewInvoice } from "./new.js";
import { Overview } from "./overview.js";
import { useShortcuts } from "./shortcuts.js";

// The router and the agent share this table.
const ROUTES = [
  { name: "overview", path: "/", description: "totals", element: <Overview /> },
  {
    name: "invoices",
    path: "/invoices",
    description: "the list of invoices",
    element: <InvoiceList />,
  },
  {
    name: "invoice",
    path: "/invoices/:id",
    description: "one invoice",
    element: <InvoiceDetail />,
  },
  { name: "new", path: "/new", description: "a form for a new invoice", element: <NewInvoice /> },
];

const SUGGESTIONS = [
  "Open the invoices and show only the overdue ones",
  "Get the details of invoice 104",
  "Create an invoice for Oak Cafe for $250",
  "Delete invoice 103",
];

function getToolLabel(name: string, args: Record<string, unknown>) {
  return {
    navigate: `Open the **${args.page}** page`,
    set_page_state: "Filter the list",
    list_invoices: `Show **${args.status ?? "all"}** invoices`,
    invoice_details: `Open invoice ${args.number}`,
    delete_invoice: `Delete invoice ${args.id}`,
  }[name];
}

function App() {
  useNavigation(useNavigate(), ROUTES);
  useShortcuts();
  return (
    <>
      <header>
        <strong>Ledger</strong>
        <nav aria-label="Pages">
          <NavLink to="/">Overview</NavLink>
          <NavLink to="/invoices">Invoices</NavLink>
          <NavLink to="/new">New invoice</NavLink>
        </nav>
      </header>
      <main>
        <Routes>
          {ROUTES.map(({ path, element }) => (
            <Route key={path} path={path} element={element} />
          ))}
          <Route path="*" element={<h1>No such page</h1>} />
        </Routes>
      </main>
      <aside>
        <ChatWidget
          title="Assistant"
          welcomeMessage="I can work this app for you. Try one of these:"
          suggestions={SUGGESTIONS}
          toolLabels={getToolLabel}
          history
          feedback
        />
      </aside>
    </>
  );
}

createRoot(document.getElementById("root") as HTMLElement).render(
  <BrowserRouter useTransitions={false}>
    <ViewfinderProvider url="/assistant">
      <App />
    </ViewfinderProvider>
  </BrowserRouter>,
);
