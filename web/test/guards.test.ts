import { once } from "node:events";
import { createServer } from "node:http";
import { connect, Socket } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { createMockClient } from "../src/testing.js";
import { assertNoViolations, isLoopbackHost, networkPolicy } from "./guards.js";

/** Start a loopback server. No test here addresses any other host, even if a guard is broken. */
async function startServer() {
  const onConnection = vi.fn();
  const server = createServer((_request, response) => {
    response.writeHead(200, { "access-control-allow-origin": "*" }).end("OK");
  });
  server.on("connection", onConnection).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = server.address();
  return { port, url: `http://127.0.0.1:${port}/`, onConnection };
}

function sendSyncRequest(url: string) {
  const request = new XMLHttpRequest();
  request.open("GET", url, false);
  request.send();
}

test.each([
  ["localhost", true],
  ["127.0.0.1", true],
  ["127.8.9.10", true],
  ["::1", true],
  ["[::1]", true],
  ["192.0.2.1", false],
  ["2001:db8::1", false],
  ["host.invalid", false],
  ["127.0.0.1.invalid", false],
  ["localhost.invalid", false],
])("isLoopbackHost(%j) is %j", (host, expected) => {
  expect(isLoopbackHost(host)).toBe(expected);
});

test("a request to loopback is allowed", async () => {
  const { url } = await startServer();
  const response = await fetch(url);
  expect(await response.text()).toBe("OK");
});

test.each([
  ["fetch", ({ url }) => fetch(url)],
  ["a synchronous XMLHttpRequest", ({ url }) => sendSyncRequest(url)],
  ["net.connect", ({ port }) => connect(port, "127.0.0.1")],
  ["Socket.connect", ({ port }) => new Socket().connect(port, "127.0.0.1")],
])("%s to a disallowed host is a violation, even if its error is caught", async (_, openHost) => {
  const server = await startServer();
  vi.spyOn(networkPolicy, "isHostAllowed").mockReturnValue(false);
  await Promise.try(openHost, server).catch(() => {});
  expect(assertNoViolations).toThrow('got the host "127.0.0.1"');
  expect(server.onConnection).not.toHaveBeenCalled();
});

test.each(["setTimeout", "setInterval"])("a real %s in a test is a violation", (name) => {
  expect(() => globalThis[name](() => {}, 1)).toThrow(`must not call the real ${name}`);
  expect(assertNoViolations).toThrow("guards.test.ts");
});

test("fake timers are allowed, and the guard returns after them", () => {
  const onTimeout = vi.fn();
  vi.useFakeTimers();
  setTimeout(onTimeout, 1000);
  vi.runAllTimers();
  expect(onTimeout).toHaveBeenCalledOnce();
  vi.useRealTimers();
  expect(() => setTimeout(onTimeout, 1)).toThrow();
  expect(assertNoViolations).toThrow();
});

test("the library's own timers are allowed", async () => {
  const event = createMockClient().waitFor("message:start", 1);
  await expect(event).rejects.toMatchObject({ code: "timeout" });
});
