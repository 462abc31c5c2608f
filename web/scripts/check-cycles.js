/**
 * Fail if the JavaScript modules in a directory import each other in a cycle. Biome's
 * `noImportCycles` checks this package, but silently skips files outside it.
 *
 * Usage: node scripts/check-cycles.js DIRECTORY
 */

import path from "node:path";
import * as esbuild from "esbuild";

/** Return the paths that each module in `directory` imports, by the module's path. */
async function readImportGraph(directory) {
  const { metafile } = await esbuild.build({
    absWorkingDir: path.resolve(directory),
    entryPoints: ["**/*.js"],
    bundle: true,
    format: "esm",
    metafile: true,
    outdir: "unused",
    write: false,
  });
  const modules = Object.entries(metafile.inputs);
  return new Map(modules.map(([name, { imports }]) => [name, imports.map(({ path }) => path)]));
}

/** Return the modules of one cycle in `graph`, with the first repeated at the end, or undefined. */
function findCycle(graph) {
  const acyclicModules = new Set();

  function visitModule(name, importChain) {
    if (importChain.includes(name)) return [...importChain.slice(importChain.indexOf(name)), name];
    if (acyclicModules.has(name)) return;
    const cycle = visitModules(graph.get(name) ?? [], [...importChain, name]);
    if (!cycle) acyclicModules.add(name);
    return cycle;
  }

  function visitModules(names, importChain) {
    return Iterator.from(names)
      .map((name) => visitModule(name, importChain))
      .find(Boolean);
  }

  return visitModules(graph.keys(), []);
}

const [directory] = process.argv.slice(2);
const graph = await readImportGraph(directory);
const cycle = findCycle(graph);
if (cycle) {
  console.error(`Import cycle in ${directory}: ${cycle.join(" -> ")}`);
  process.exitCode = 1;
} else {
  console.log(`No import cycle among the ${graph.size} modules in ${directory}.`);
}
