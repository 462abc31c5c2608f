/** Guards that fail a test if it connects to a host other than loopback, or starts a real timer. */

import { BlockList, isIPv6, Socket } from "node:net";
import path from "node:path";

const TEST_DIRECTORY = `${import.meta.dirname.replaceAll(path.sep, "/")}/`;

const loopbackAddresses = new BlockList();
loopbackAddresses.addSubnet("127.0.0.0", 8);
loopbackAddresses.addAddress("::1", "ipv6");

/** Violations are recorded as well as thrown, because the code under test may catch the error. */
const violations: string[] = [];

export function isLoopbackHost(host: string): boolean {
  const address = host.replace(/^\[|\]$/g, "");
  const family = isIPv6(address) ? "ipv6" : "ipv4";
  return address === "localhost" || loopbackAddresses.check(address, family);
}

/** An object, so that the guard's own tests can make it reject their loopback server. */
export const networkPolicy = { isHostAllowed: isLoopbackHost };

/** Throw an error that lists the violations since the last call, if there were any. */
export function assertNoViolations(): void {
  const messages = violations.splice(0);
  if (messages.length) throw new Error(messages.join("\n"));
}

function reportViolation(message: string): never {
  violations.push(message);
  throw new Error(message);
}

function checkHost(host: string): void {
  if (networkPolicy.isHostAllowed(host)) return;
  reportViolation(`Tests may only connect to loopback, got the host "${host}".`);
}

/** Return the host in any form of `Socket.connect`'s arguments. A local socket path has none. */
function getConnectHost(args: unknown[]): string {
  // `net.connect` passes its normalized arguments as one array.
  const [optionsOrPort, host] = args.flat();
  if (typeof optionsOrPort === "object") return optionsOrPort.host ?? "localhost";
  return typeof host === "string" ? host : "localhost";
}

/** Check the host of every TCP connection, before its name is resolved. */
export function installNetworkGuard(): void {
  const originalConnect = Socket.prototype.connect;
  Socket.prototype.connect = function (...args) {
    checkHost(getConnectHost(args));
    return originalConnect.apply(this, args);
  };
  // happy-dom sends a synchronous request from a child process, which has its own sockets.
  window.happyDOM.settings.fetch.interceptor = {
    beforeSyncRequest: ({ request }) => checkHost(new URL(request.url).hostname),
  };
}

/** Reject real timers that test code starts. The library's timers and fake timers are allowed. */
export function installTimerGuard(): void {
  for (const name of ["setTimeout", "setInterval"]) {
    const startTimer = globalThis[name];
    globalThis[name] = function startGuardedTimer(...args) {
      const trace = { stack: "" };
      Error.captureStackTrace(trace, startGuardedTimer);
      const callerFrame = trace.stack.split("\n")[1]?.replaceAll(path.sep, "/") ?? "";
      if (callerFrame.includes(TEST_DIRECTORY)) {
        reportViolation(
          `Tests must not call the real ${name} (${callerFrame.trim()}). ` +
            "Use vi.waitFor, fake timers or a promise.",
        );
      }
      return startTimer(...args);
    };
  }
}
