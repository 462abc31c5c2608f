// The name, color and source location of a component, which are the same in every panel.

import { createElement } from "./dom.js";

const PALETTE_SIZE = 8;
const PATH_SEPARATOR = " > ";
/** Matches the separator only outside brackets, because a key in brackets may contain it. */
const PATH_SEPARATOR_PATTERN = / > (?![^[]*\])/;

/** Assigns a color to each component path on first use, so that it is the same on every tick. */
export class ComponentPalette {
  #colorsByPath = new Map();

  getColor(path) {
    if (!this.#colorsByPath.has(path)) {
      this.#colorsByPath.set(path, `var(--palette-${this.#colorsByPath.size % PALETTE_SIZE})`);
    }
    return this.#colorsByPath.get(path);
  }
}

export function getComponentName(path) {
  return path.split(PATH_SEPARATOR_PATTERN).at(-1) || "(no component)";
}

export function getParentPath(path) {
  return path.split(PATH_SEPARATOR_PATTERN).slice(0, -1).join(PATH_SEPARATOR);
}

export function createSwatch(color) {
  return createElement("i.swatch", { style: { background: color } });
}

/** Create a label with the color and the name of the component at `path`. */
export function createComponentChip(palette, path) {
  const swatch = createSwatch(palette.getColor(path));
  return createElement("span.chip", { title: path }, swatch, getComponentName(path));
}

/** Create a `file:line` label, if `file` is known. Hovering shows the path; a click copies it. */
export function createSourceLocation({ file, line }) {
  if (!file) return null;
  const fullLocation = `${file}:${line}`;
  return createElement(
    "code.source-location",
    { title: fullLocation, onclick: () => navigator.clipboard?.writeText(fullLocation) },
    fullLocation.split(/[\\/]/).at(-1),
  );
}
