import { useForm } from "@viewfinder/web/react";
import { Link } from "react-router";
import { callApi } from "./api.js";

export function NewInvoice() {
  // The user and the agent fill in the same values. When the agent completes them, they are submitted.
  const form = useForm({
    name: "invoice",
    description: "Creates an invoice.",
    schema: {
      type: "object",
      properties: { customer: { type: "string" }, amount: { type: "number" } },
      required: ["customer", "amount"],
    },
    submit: (values) => callApi("/invoices", values),
  });
  const getInputProps = (name: string) => ({
    value: `${form.values[name] ?? ""}`,
    required: true,
    disabled: form.submitted,
    onChange: (event: { target: { value: string } }) =>
      form.setValues({ [name]: event.target.value }),
  });
  return (
    <>
      <h1>New invoice</h1>
      <form
        className="card fields"
        onSubmit={(event) => {
          event.preventDefault();
          void (form.submitted ? form.reset() : form.submit());
        }}
      >
        <label>
          Customer
          <input {...getInputProps("customer")} maxLength={80} />
        </label>
        <label>
          Amount in dollars
          <input {...getInputProps("amount")} type="number" min="0.01" step="0.01" />
        </label>
        {form.error && <div role="alert">{form.error}</div>}
        {form.submitted && (
          <div role="status">
            Created. <Link to="/invoices">See the invoices</Link>
          </div>
        )}
        <button type="submit">{form.submitted ? "Start another" : "Create invoice"}</button>
      </form>
    </>
  );
}
