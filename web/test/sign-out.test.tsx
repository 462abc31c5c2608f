import { act, fireEvent, render, screen } from "@testing-library/react";
import { expect, test, vi } from "vitest";
import { Client } from "../src/index.js";
import { ChatInput, ViewfinderProvider } from "../src/react.js";
import { createMockClient } from "../src/testing.js";

/** Create a client whose gateway accepts the tokens for which `isValid` resolves with true. */
function createClient(token: string | undefined, isValid: (token: string) => Promise<boolean>) {
  const client = new Client({
    url: "",
    token,
    fetch: async (_, init) => {
      const header = new Headers(init?.headers).get("authorization") ?? "";
      const status = (await isValid(header.replace("Bearer ", ""))) ? 200 : 401;
      return Response.json({ id: "ana", conversations: [] }, { status });
    },
  });
  const onSessionChanged = vi.fn();
  client.on("session:changed", onSessionChanged);
  return { client, onSessionChanged };
}

test("a token that is passed during the first request is used for it", async () => {
  const { client, onSessionChanged } = createClient(undefined, async (token) => token === "new");
  const request = client.list();
  client.configure({ token: "new" });
  await request;
  expect(onSessionChanged).not.toHaveBeenCalled();
});

test("a 401 for a token that has been replaced is not a sign-out", async () => {
  let validToken = "old";
  const { client, onSessionChanged } = createClient("old", async (token) => token === validToken);
  await client.list();
  validToken = "new";
  const request = client.list();
  client.configure({ token: "new" });
  await request;
  expect(onSessionChanged).not.toHaveBeenCalled();
});

test("a sign-out clears an input that the app has composed itself", () => {
  const client = createMockClient();
  render(
    <ViewfinderProvider client={client}>
      <ChatInput onSend={() => {}} />
    </ViewfinderProvider>,
  );
  fireEvent.change(screen.getByLabelText("Message"), { target: { value: "Secret" } });
  act(() => client.signOut());
  expect(screen.getByLabelText("Message")).toHaveProperty("value", "");
});
