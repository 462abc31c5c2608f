import { cleanup } from "@testing-library/react";
import { afterAll, afterEach, vi } from "vitest";
import { assertNoViolations, installNetworkGuard, installTimerGuard } from "./guards.js";

installNetworkGuard();
installTimerGuard();

afterEach(() => {
  cleanup();
  vi.useRealTimers();
  assertNoViolations();
});
afterAll(assertNoViolations);
