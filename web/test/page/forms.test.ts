import { expect, test, vi } from "vitest";
import conditions from "../../../tests/page/conditions.json";
import { getRequiredFields } from "../../src/index.js";
import { createHttpError, createTestPage } from "./support.js";

const schema = {
  type: "object",
  properties: {
    seats: { type: "integer" },
    company: { type: "boolean" },
    vat: { type: "string", requiredWhen: { property: "company", value: true } },
  },
  required: ["seats", "company"],
};
const completeValues = { seats: 2, company: false };
const SERVER_FORM_OPTIONS = { schema: undefined, submit: undefined };

/**
 * Create a page with the loaded form `book`. `responses` has the server's response by step, by
 * conversation id, and under `definition`.
 */
async function createPageWithForm(options = {}, responses = {}) {
  const testPage = createTestPage({}, ({ method, path, body }) => {
    if (path.startsWith("/forms")) {
      return responses.definition ?? Promise.reject(createHttpError(404));
    }
    if (method === "GET") return responses[path.split("/")[2]] ?? { status: "open", values: {} };
    return responses[body.step] ?? { granted: true, status: "submitting" };
  });
  const onSubmit = vi.fn(() => "Booked.");
  const form = testPage.page.form({ name: "book", schema, submit: onSubmit, ...options });
  // A manifest is delayed until every form has loaded.
  const waitForLoad = () => testPage.controller.createMessageManifest();
  await waitForLoad();
  return {
    ...testPage,
    form,
    onSubmit,
    waitForLoad,
    getSteps: () => testPage.getRequestBodies("book").flatMap((body) => body?.step ?? []),
    updateForm: (values) => testPage.getResult("update_book", values),
  };
}

test.each(conditions)("%j with %j is %j, as on the server", (requiredWhen, values, isRequired) => {
  const formSchema = { properties: { b: { requiredWhen } }, required: ["b"] };
  expect(getRequiredFields(formSchema, values)).toEqual(isRequired ? ["b"] : []);
});

test("updates are coerced and validated, and completing the form submits it once", async () => {
  const { updateForm, onSubmit, page, getContext, getSteps } = await createPageWithForm();
  expect(JSON.stringify(page.actions.describeActions())).not.toContain("requiredWhen");
  expect(getContext()["form-schema:book"]).toEqual(schema);

  const values = { seats: 0, company: true };
  const partialResult = await updateForm({ seats: "0", company: "true", vat: null, other: 1 });
  expect(partialResult).toEqual({ ok: true, values, missing: ["vat"] });
  const { rejected } = await updateForm({ seats: "many" });
  expect(rejected).toEqual({ seats: "must be of type integer" });

  expect(await updateForm({ vat: "FR1" })).toMatchObject({ missing: [], submitted: true });
  expect((await page.call("update_book", { seats: 3 })).message).toMatch(/already been submitted/);
  expect(onSubmit.mock.calls).toEqual([[{ ...values, vat: "FR1" }]]);
  expect(getSteps()).toEqual(["begin", "done"]);
  expect(getContext()["form:book"]).toMatchObject({ complete: true, submitted: true });
});

test("without autoSubmit the agent submits, and concurrent submissions are merged", async () => {
  const { updateForm, getResult, form, onSubmit } = await createPageWithForm({ autoSubmit: false });
  expect(await getResult("submit_book")).toEqual({ ok: false, missing: ["seats", "company"] });
  await updateForm(completeValues);
  expect(onSubmit).not.toHaveBeenCalled();
  const results = await Promise.all([getResult("submit_book"), form.submit()]);
  expect(results).toEqual(Array(2).fill({ ok: true, result: "Booked." }));
  await form.reset();
  expect(form.state.get()).toMatchObject({ values: {}, submitted: false });
  expect(onSubmit).toHaveBeenCalledTimes(1);
});

test("an error status reopens the form, and a network error does not", async () => {
  const fetchMock = vi
    .fn()
    .mockResolvedValueOnce(new Response("", { status: 422 }))
    .mockRejectedValue(new TypeError("Failed to fetch"));
  vi.stubGlobal("fetch", fetchMock);
  const { updateForm, getSteps } = await createPageWithForm({ submit: "/book" });
  expect(await updateForm(completeValues)).toMatchObject({
    submitted: false,
    submitError: expect.stringContaining("422"),
  });
  expect((await updateForm(completeValues)).submitError).toMatch(/may have been submitted/);
  expect(getSteps()).toEqual(["begin", "reopen", "begin"]);
  expect(fetchMock.mock.calls[0][1]).toMatchObject({ body: JSON.stringify(completeValues) });
});

test("a form is not submitted if the server denies the begin step", async () => {
  const responses = { begin: { granted: false, status: "submitting" } };
  const { updateForm, onSubmit } = await createPageWithForm({}, responses);
  expect((await updateForm(completeValues)).submitError).toMatch(/may have been submitted/);
  expect(onSubmit).not.toHaveBeenCalled();
});

test("each conversation has its own values and submission", async () => {
  const { form, openConversation, waitForLoad } = await createPageWithForm(
    { initialValues: { seats: 1 } },
    { old: { status: "submitted", values: completeValues } },
  );
  async function loadState(conversationId) {
    openConversation(conversationId);
    await waitForLoad();
    const { values, submitted } = form.state.get();
    return { values, submitted };
  }
  form.setValues({ company: true });
  expect(await loadState("new")).toEqual({ values: { seats: 1, company: true }, submitted: false });
  expect(await loadState("old")).toEqual({ values: completeValues, submitted: true });
  expect(await loadState(null)).toEqual({ values: { seats: 1 }, submitted: false });
});

test("a form with only a name uses the server's definition and destination", async () => {
  const { updateForm, getSteps, page, form } = await createPageWithForm(SERVER_FORM_OPTIONS, {
    definition: { name: "book", description: "Book seats.", schema, submits: true },
    submit: { granted: true, status: "submitted" },
  });
  expect(page.actions.get("update_book").description).toContain("Book seats.");
  expect((await updateForm(completeValues)).submitted).toBe(true);
  expect(getSteps()).toEqual(["submit"]);
  form.remove();
  expect(page.actions.size).toBe(0);
  expect(page.readContext()).toEqual([]);
});

test("a form that the server does not define has an error, and cannot be submitted", async () => {
  const { form, openConversation, waitForLoad } = await createPageWithForm(SERVER_FORM_OPTIONS);
  expect(form.state.get()).toMatchObject({ loading: false, error: "Status 404." });
  openConversation("another");
  await waitForLoad();
  expect(await form.submit()).toMatchObject({ ok: false });
});

test("an invalid form name throws", () => {
  const { page } = createTestPage();
  expect(() => page.form({ name: "two words" })).toThrow(/1 to 40/);
});

test("a form that is removed while it loads registers nothing", async () => {
  const { page, controller } = createTestPage({}, () => ({ schema }));
  page.form({ name: "book" }).remove();
  expect(await controller.createMessageManifest()).toMatchObject({ actions: [], context: [] });
});

test("a session reset clears the values, even if there is no conversation", async () => {
  const { form, controller, waitForLoad, getContext } = await createPageWithForm();
  form.setValues({ vat: "FR1" });
  controller.resetSession(false);
  await waitForLoad();
  expect(getContext()["form:book"].values).toEqual({});
});
