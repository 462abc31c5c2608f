/** Build dist/, the JavaScript of the installable package. */

import { rm } from "node:fs/promises";
import path from "node:path";
import { runEsbuild, WEB_DIRECTORY } from "./bundle.js";

await rm(path.join(WEB_DIRECTORY, "dist"), { recursive: true, force: true });
await runEsbuild({
  entryPoints: ["src/index.ts", "src/react.ts", "src/testing.ts", "src/page/helpers.ts"],
  entryNames: "[name]",
  outdir: "dist",
  format: "esm",
  splitting: true,
  external: ["react"],
});
