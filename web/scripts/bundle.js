/** The esbuild and terser settings for each browser bundle. */

import { readFile } from "node:fs/promises";
import path from "node:path";
import * as esbuild from "esbuild";
import { minify } from "terser";

export const WEB_DIRECTORY = path.resolve(import.meta.dirname, "..");

const LICENSE_BANNER =
  "/*! Viewfinder (MIT). Includes Preact (MIT), (c) 2015-present Jason Miller. */";

/** Makes `import css from "./a.css?inline"` return the file as minified text, as in Vite. */
const inlineCssPlugin = {
  name: "inline-css",
  setup(build) {
    build.onLoad({ filter: /\.css$/ }, async ({ path: filePath, suffix }) => {
      if (suffix !== "?inline") return;
      const source = await readFile(filePath, "utf8");
      const { code } = await esbuild.transform(source, { loader: "css", minify: true });
      return { contents: code.trim(), loader: "text" };
    });
  },
};

/**
 * Compiles JSX to `createElement`, which is smaller than the automatic runtime and also works on
 * Preact. esbuild's `inject` option would import React into the entries without JSX too.
 */
const classicJsxPlugin = {
  name: "classic-jsx",
  setup(build) {
    const specifier = JSON.stringify(path.join(WEB_DIRECTORY, "scripts/jsx.js"));
    const factoryImport = `import { jsxElement, jsxFragment } from ${specifier};`;
    build.onLoad({ filter: /\.tsx$/ }, async ({ path: filePath }) => {
      const source = await readFile(filePath, "utf8");
      return { contents: `${source}\n${factoryImport}`, loader: "tsx" };
    });
  },
};

/** Run esbuild with this package's settings, overridden by `options`. */
export function runEsbuild(options) {
  return esbuild.build({
    absWorkingDir: WEB_DIRECTORY,
    bundle: true,
    target: "es2022",
    tsconfigRaw: {
      compilerOptions: { jsxFactory: "jsxElement", jsxFragmentFactory: "jsxFragment" },
    },
    plugins: [inlineCssPlugin, classicJsxPlugin],
    ...options,
  });
}

/** Return the minified bundle of `entryPoint` as text. */
export async function buildMinifiedBundle(entryPoint, options) {
  const { outputFiles } = await runEsbuild({
    entryPoints: [entryPoint],
    minify: true,
    write: false,
    ...options,
  });
  return outputFiles[0].text;
}

/** Return the script that the gateway serves, which uses Preact instead of React. */
export async function buildStandaloneBundle() {
  const script = await buildMinifiedBundle("src/standalone.ts", {
    alias: { react: "./src/preact.ts" },
  });
  const { code } = await minify(script, {
    ecma: 2022,
    compress: { passes: 2 },
    format: { preamble: LICENSE_BANNER },
  });
  return code;
}

/** Return the bundle of an app at `entryPoint` that imports this package from its source. */
export function buildAppBundle(entryPoint) {
  return buildMinifiedBundle(entryPoint, {
    nodePaths: [path.join(WEB_DIRECTORY, "node_modules")],
    alias: { "@viewfinder/web/react": "./src/react.ts" },
  });
}
