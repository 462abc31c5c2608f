/** Write the generated files that are committed. With --check, fail if one is stale or too large. */

import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { gzipSync } from "node:zlib";
import {
  buildAppBundle,
  buildMinifiedBundle,
  buildStandaloneBundle,
  WEB_DIRECTORY,
} from "./bundle.js";

const MAX_STANDALONE_BYTES = 37_000;
const MAX_REACT_ENTRY_BYTES = 34_000;

const isCheckOnly = process.argv.includes("--check");

/** Git may check text out with either line ending. */
function normalizeLineEndings(text) {
  return text.replaceAll("\r\n", "\n");
}

function reportError(message) {
  console.error(message);
  process.exitCode = 1;
}

/** Write `text` to `relativePath`. With --check, report an error instead if the file differs. */
function updateGeneratedFile(relativePath, text) {
  const filePath = path.join(WEB_DIRECTORY, relativePath);
  if (existsSync(filePath) && normalizeLineEndings(readFileSync(filePath, "utf8")) === text) return;
  if (isCheckOnly) {
    reportError(`${relativePath} is stale. Run: npm run build`);
    return;
  }
  mkdirSync(path.dirname(filePath), { recursive: true });
  writeFileSync(filePath, text);
}

function checkGzippedSize(label, text, maxBytes) {
  const byteCount = gzipSync(text).length;
  console.log(`${label}: ${byteCount} of ${maxBytes} bytes, gzipped`);
  if (byteCount > maxBytes) reportError(`${label} is ${byteCount - maxBytes} bytes over budget.`);
}

function generateProtocolTypes() {
  const python = process.env.PYTHON ?? "python";
  const options = { cwd: WEB_DIRECTORY, encoding: "utf8" };
  return normalizeLineEndings(execFileSync(python, ["scripts/protocol.py"], options));
}

updateGeneratedFile("src/protocol.ts", generateProtocolTypes());

const standaloneBundle = await buildStandaloneBundle();
updateGeneratedFile("../src/viewfinder/gateway/static/viewfinder.js", standaloneBundle);
updateGeneratedFile(
  "../src/viewfinder/gateway/static/viewfinder-helpers.js",
  await buildMinifiedBundle("src/page/helpers.ts", { globalName: "ViewfinderHelpers" }),
);
updateGeneratedFile(
  "../examples/invoices/static/app.js",
  await buildAppBundle("../examples/invoices/ui/main.tsx"),
);

const reactEntry = await buildMinifiedBundle("src/react.ts", {
  format: "esm",
  external: ["react"],
});
checkGzippedSize("The standalone bundle", standaloneBundle, MAX_STANDALONE_BYTES);
checkGzippedSize("The React entry, without React", reactEntry, MAX_REACT_ENTRY_BYTES);
